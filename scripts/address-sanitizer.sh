#!/usr/bin/env bash
# Runs the unit and integration tests under AddressSanitizer. It needs the nightly toolchain and no
# GPU. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

# Tests ask for absurd sizes and expect an error. Some leak by design: a quarantined block keeps its
# pool for good, and so does a view or buffer that is forgotten. The simulation's own counts catch
# leaked slabs, streams and events.
export ASAN_OPTIONS="allocator_may_return_null=1:detect_leaks=0:${ASAN_OPTIONS:-}"

# Naming the target keeps the sanitizer out of build scripts and macros.
host=$(rustc +nightly --print host-tuple)
RUSTFLAGS="-Zsanitizer=address" cargo +nightly test --all-features --tests --no-fail-fast \
    --target "$host" --target-dir "${CARGO_TARGET_DIR:-target}/address-sanitizer" "$@"
