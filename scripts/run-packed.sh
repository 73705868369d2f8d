#!/usr/bin/env bash
# Runs what scripts/pack-gpu.sh packed, which installs this as `run` beside it.
#
#   ./run                                  every GPU test, then every example
#   ./run tests | examples | benches       every program of one kind
#   ./run tests/contract [ARGUMENT...]     one program; a test binary runs its GPU tests
#
# It goes on after a failure, and exits with 1 if there was one.
set -uo pipefail
shopt -s nullglob

# The programs look for tests/data in the working directory.
cd "$(dirname "${BASH_SOURCE[0]}")" || exit
# NVRTC, cuBLAS and compute-sanitizer come with the toolkit, which is often on no search path.
toolkit=${CUDA_HOME:-/usr/local/cuda}
export PATH=$PATH:$toolkit/bin LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$toolkit/lib64

case ${1:-} in
    '') programs=(tests/* examples/*) ;;
    tests | examples | benches) programs=("$1"/*) ;;
    *) programs=("$1") ;;
esac
arguments=("${@:2}")

ran=0
failed=()
for program in "${programs[@]}"; do
    [[ -f $program && -x $program ]] || continue
    case $program in
        tests/*) options=(--ignored) ;;
        benches/*) options=(--bench) ;;
        *) options=() ;;
    esac
    echo "== $program" >&2
    "./$program" "${options[@]}" "${arguments[@]}" || failed+=("$program")
    ((++ran))
done

if ((ran == 0)); then
    echo "nothing to run for '${1:-}'; this folder has:" tests/* examples/* benches/* bin/* >&2
    exit 2
elif ((${#failed[@]})); then
    echo "failed: ${failed[*]}" >&2
    exit 1
fi
