#!/usr/bin/env bash
# Rebuilds the examples' PTX from the .cu files beside it.
#
# A driver loads only PTX that is no newer than itself, so use an old compiler. The committed files
# come from CUDA 12.0:
#
#   micromamba create -y -n nvcc12 -c conda-forge cuda-nvcc=12.0
#   micromamba run -n nvcc12 scripts/build-ptx.sh
#
# CUDA 13 has dropped the default architecture: give it ARCH=compute_75.
set -euo pipefail
cd "$(dirname "$0")/../examples/kernels"
for source in *.cu; do
    "${NVCC:-nvcc}" --ptx -arch="${ARCH:-compute_52}" -o "${source%.cu}.ptx" "$source"
done
