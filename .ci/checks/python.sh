#!/usr/bin/env bash
# Lints all Python, type-checks the package, installs it as a user would and tests it without a GPU.
set -euo pipefail

tools=$PWD/target/python-tools
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
export PATH=$tools/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet 'ruff~=0.17.8' 'mypy~=2.5.0' pytest

ruff check --cache-dir target/ruff .
ruff format --cache-dir target/ruff --check .
mypy --cache-dir target/mypy

# The debug build that capi.sh made is reused.
pip install --quiet --force-reinstall . \
    --config-settings cmake.define.CUSLAB_CARGO_PROFILE=dev \
    --config-settings cmake.define.CUSLAB_CARGO_TARGET_DIR="$PWD/target/capi"
pytest --quiet -p no:cacheprovider
