#!/usr/bin/env bash
# Checks the C header against the source, runs the C programs against the simulation, and builds the
# CMake example: with Thrust and RMM too, if nvcc is on PATH or in CUDACXX.
set -euo pipefail

tools=$PWD/target/capi-tools
[ -x "$tools/bin/pip" ] || python3 -m venv "$tools"
export PATH=$tools/bin:$PATH
pip install --quiet --disable-pip-version-check cmake ninja
[ -x "$tools/bin/cbindgen" ] || cargo install --quiet --debug --locked --root "$tools" cbindgen@0.29.4

cbindgen --quiet -c src/capi/cbindgen.toml src/capi/mod.rs | diff -u include/cuslab.h - || {
    echo "include/cuslab.h is out of date: see src/capi/cbindgen.toml" >&2
    exit 1
}

rapids=$tools/rapids
if command -v "${CUDACXX:-nvcc}" >/dev/null && [ ! -d "$rapids" ]; then
    pip install --quiet --disable-pip-version-check --no-deps --target "$rapids" \
        'librmm-cu13==26.10.*' 'rapids-logger==0.3.*'
fi
cmake -S tests/c -B target/capi-build -G Ninja -Wno-dev \
    -DCUSLAB_CARGO_PROFILE=dev -DCUSLAB_CARGO_TARGET_DIR="$PWD/target/capi" \
    -DCMAKE_PREFIX_PATH="$rapids/librmm/lib64/cmake;$rapids/rapids_logger/lib64/cmake"
cmake --build target/capi-build
ctest --test-dir target/capi-build --output-on-failure --timeout 60

diff <(grep -v '^ *//' include/cuslab.h | grep -o 'cuslab_[a-z_]*(' | tr -d '(' | sort) \
    <(nm -D --defined-only target/capi/debug/libcuslab.so | awk '{ print $3 }' | sort)
