#!/usr/bin/env bash
# Builds for arm64 and runs the CPU's vector code under qemu-user, which covers the NEON level.
set -euo pipefail
cd "$(dirname "$0")/../.."

build=${BUILD:-build}/arm64
run() { qemu-aarch64 -L /usr/aarch64-linux-gnu "$build/$1" "${@:2}"; }

cmake -S . -B "$build" -G Ninja --log-level=WARNING -DTILEWAVE_TESTS=ON -DTILEWAVE_WERROR=ON \
    -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
    -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc
cmake --build "$build" --parallel "$(nproc)" --target test_cpu_kernels test_cpu_contraction tilewave_cli

export TILEWAVE_CPU=neon
run tests/c/test_cpu_kernels
run tests/c/test_cpu_contraction

# Each of these verifies its result.
run tilewave conv --device cpu --n 1 --c 8 --k 24 --size 9x9 --filter 3x3 --pad 1 --epilogue 'gelu(acc + bias)'
run tilewave ssd --device cpu --dtype f32 --batch 1 --length 70 --heads 2 --head-dim 18 --groups 1 --state 22
run tilewave reduce --device cpu --op sum --shape 37x131 --axes 1
run tilewave permute --device cpu --shape 3x37x41 --axes 0x2x1
