#!/usr/bin/env bash
# Holds tcgen05's descriptors and layouts against CuTe's. Only headers are downloaded, and the host's compiler runs them.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${BUILD:-build}
folder=$build/cute

[[ -d $folder ]] || pip install --quiet --disable-pip-version-check --no-deps --target "$folder" \
    nvidia-cutlass==4.2.0.0 nvidia-cuda-runtime==13.0.96 nvidia-cuda-crt==13.0.88 nvidia-cuda-cccl==13.0.85
cuda=$folder/nvidia/cu13/include
ours=(-Iinclude -Isrc -Ikernels)

for side in host_side kernel_side; do
    cc -std=c11 -w -ffunction-sections "${ours[@]}" -c "tests/cute/$side.c" -o "$folder/$side.o"
done
c++ -std=c++17 -w "${ours[@]}" -I"$folder/cutlass_library/source/include" -I"$cuda" -I"$cuda/cccl" tests/cute/check.cpp \
    "$folder"/{host,kernel}_side.o "$build/libtilewave.a" -Wl,--gc-sections -o "$folder/check"
"$folder/check" >/dev/null # CuTe prints that a host has no shared memory
