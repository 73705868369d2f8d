"""Hands PyTorch the hooks of python/torch_hooks.cpp."""

from __future__ import annotations

import ctypes
from pathlib import Path
from typing import TYPE_CHECKING

from ._library import FOLDER, Error
from ._pool import Settings, initialize

if TYPE_CHECKING:
    from typing_extensions import Unpack

_HOOKS = str(FOLDER / "libcuslab_torch.so")

# The constructor's name spells out its parameters, so another signature or C++ ABI is not found.
_ERROR_CONSTRUCTOR = (
    "_ZN3c105ErrorC1ENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    "St10shared_ptrIKNS_9LazyValueIS6_EEEPKv"
)
_OUT_OF_MEMORY_TYPE = "_ZTIN3c1016OutOfMemoryErrorE"

_installed = False


def use_in_torch(device: int | None = None, **settings: Unpack[Settings]) -> None:
    """Calls `initialize`, and makes cuslab PyTorch's allocator for the rest of the process.

    Call it before PyTorch first uses a GPU. Each further device needs an `initialize` of its own.
    """
    global _installed
    import torch

    if torch.version.cuda is None:
        raise Error("this PyTorch was built without CUDA")
    if not _installed and torch.cuda.is_initialized():
        raise Error(
            "PyTorch has already started its own allocator: call cuslab.use_in_torch() before "
            "anything that uses the GPU, torch.cuda.set_device() included"
        )
    initialize(device=device, **settings)
    if _installed:
        return
    hooks = ctypes.CDLL(_HOOKS)
    _lend_error_type(hooks, Path(torch.__file__).parent / "lib" / "libc10_cuda.so")
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        _HOOKS, "cuslab_torch_allocate", "cuslab_torch_free"
    )
    record_stream = ctypes.cast(hooks.cuslab_torch_record_stream, ctypes.c_void_p)
    allocator.allocator().set_record_stream_fn(record_stream.value)
    torch.cuda.memory.change_current_allocator(allocator)
    _installed = True


def _lend_error_type(hooks: ctypes.CDLL, c10_path: Path) -> None:
    """Lets the hooks throw torch.OutOfMemoryError, and not only its base, RuntimeError."""
    try:
        c10 = ctypes.CDLL(str(c10_path))
        symbols = c10[_ERROR_CONSTRUCTOR], c10[_OUT_OF_MEMORY_TYPE]
    except (OSError, AttributeError):
        return
    hooks.cuslab_torch_set_error_type.restype = None
    hooks.cuslab_torch_set_error_type(*symbols)
