#!/usr/bin/env bash
# Compiles each kind of kernel with the oldest NVRTC, and with the one that PyTorch 2.10's wheels bring.
set -euo pipefail
cd "$(dirname "$0")/.."
build=${BUILD:-build}
cache=$(mktemp -d) # the usual one has a later release's kernels, which would serve
trap 'rm -rf "$cache"' EXIT

compile_with() {
    local version=$1 folder=$PWD/$build/nvrtc-$1
    [[ -d $folder ]] || pip install --quiet --disable-pip-version-check --target "$folder" "nvidia-cuda-nvrtc-cu12==$version"
    TILEWAVE_CACHE=$cache/$version TILEWAVE_NVRTC=$folder/nvidia/cuda_nvrtc/lib/libnvrtc.so.12 \
        "$build/tilewave" compile tests/nvrtc.txt "${@:2}"
    grep -rqa "NVRTC ${version%.*}" "$cache/$version"
}

compile_with 12.1.105 --arch sm90
compile_with 12.1.105 --arch sm80,sm120 --only large,ssd # it does not know the second, and gives PTX
compile_with 12.8.93 --arch sm90
