#!/bin/sh
# Builds the benchmark and its RMM harness into one folder (default: target/peers), which can be
# copied to a GPU host that has no Rust or CUDA toolkit. It needs cargo, pip, a C++20 compiler, and
# CUDA 13 at $CUDA_HOME or with nvcc on PATH. It needs no GPU.
set -eu

rmm_version=26.10.0
out=$(realpath -m "${1:-target/peers}")
cd "$(dirname "$0")/../.."
wheels=target/rmm-$rmm_version
mkdir -p "$out"

if [ ! -f "$wheels/libharness.so" ] || [ benches/peers/rmm.cpp -nt "$wheels/libharness.so" ]; then
    if [ -z "${CUDA_HOME:-}" ]; then
        nvcc=$(command -v nvcc) || { echo "set CUDA_HOME, or put nvcc on PATH" >&2; exit 1; }
        CUDA_HOME=$(dirname "$(dirname "$nvcc")")
    fi
    cuda=$CUDA_HOME/targets/$(uname -m)-linux
    python3 -m pip install --quiet --upgrade --target "$wheels" "librmm-cu13==$rmm_version"
    # shellcheck disable=SC2016 # $ORIGIN is for the loader.
    "${CXX:-g++}" -std=c++20 -O3 -DNDEBUG -Wall -shared -fPIC -s benches/peers/rmm.cpp \
        -isystem "$wheels/librmm/include" -isystem "$wheels/librmm/include/rapids" \
        -isystem "$wheels/rapids_logger/include" -isystem "$cuda/include" \
        -L "$wheels/librmm/lib64" -lrmm -L "$wheels/rapids_logger/lib64" -lrapids_logger \
        -L "$cuda/lib" -lcudart_static -ldl -lrt -pthread -Wl,-rpath,'$ORIGIN' \
        -o "$wheels/libharness.so"
fi
cp "$wheels/libharness.so" "$wheels/librmm/lib64/librmm.so" \
    "$wheels/rapids_logger/lib64/librapids_logger.so" "$out"

built=$(cargo bench --features capi --bench peers --no-run --message-format json-render-diagnostics)
cp "$(echo "$built" | sed -n 's/.*"executable":"\([^"]*\/peers-[^"]*\)".*/\1/p')" "$out/peers"
strip "$out/peers"
echo "Run $out/peers from the repository's root."
