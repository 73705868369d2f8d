#!/usr/bin/env bash
# Uses cuslab as others will, outside the checkout: from the `cargo package` archive and from a git
# URL. The git half sees only what is committed.
set -euo pipefail

checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# One folder for all these builds, so that the dependencies compile once.
export CARGO_TARGET_DIR=$checkout/target/release-check

cargo package --quiet --locked --no-verify --allow-dirty
mkdir "$work/archive"
tar -xzf "$(ls -t "$CARGO_TARGET_DIR"/package/cuslab-*.crate | head -1)" -C "$work/archive" --strip-components 1
git init --quiet --bare "$work/cuslab.git"
git -C "$work/cuslab.git" fetch --quiet --update-shallow "$checkout" HEAD:refs/heads/main
git -C "$work/cuslab.git" symbolic-ref HEAD refs/heads/main
cd "$work"

# Makes a crate whose program is the README's example, with the given dependencies.
dependent() {
    rm -rf app
    mkdir -p app/src
    printf '[package]\nname = "app"\nedition = "2024"\n\n[dependencies]\n' > app/Cargo.toml
    printf '%s\n' "$@" >> app/Cargo.toml
    awk '/^```/ { if (inside) exit; inside = /^```rust/; next } inside' "$checkout/README.md" > app/src/main.rs
}

runs_the_example() {
    cargo run --quiet --manifest-path app/Cargo.toml > printed
    grep -q '^device pool:' printed
}

sizes_a_log() {
    cargo install --quiet --debug --force --root installed --features cli "$@"
    installed/bin/cuslab size --json "$checkout/tests/data/logs/ok/clean.csv" > printed
    grep -Eq '"peak_live_bytes": ?8389632' printed
}

from_archive="cuslab = { path = \"$work/archive\" }"
with_cudarc() {
    echo "cudarc = { version = \"0.19\", default-features = false, features = [\"$1\", \"$2\"] }"
}

echo "from the archive"
dependent "$from_archive"
runs_the_example
sizes_a_log --locked --path archive

echo "from a git URL"
dependent "cuslab = { git = \"file://$work/cuslab.git\" }"
runs_the_example
sizes_a_log --locked --git "file://$work/cuslab.git" cuslab

echo "with CUDA 11.8, loaded at run time"
dependent "$from_archive" "$(with_cudarc cuda-11080 dynamic-loading)"
runs_the_example

echo "with CUDA 12.8, linked"
dependent "$from_archive" "$(with_cudarc cuda-12080 dynamic-linking)"
# Empty libraries stand in for the toolkit's, so this program is built but not run.
mkdir -p toolkit/lib64
for library in cuda nvrtc; do cc -shared -x c /dev/null -o "toolkit/lib64/lib$library.so"; done
CUDA_HOME=$work/toolkit cargo rustc --quiet --manifest-path app/Cargo.toml -- \
    -L "$work/toolkit/lib64" -C link-arg=-Wl,--unresolved-symbols=ignore-all
