#!/usr/bin/env bash
# Builds the tests of the CPU's vector code for arm64 and runs them under qemu-user, which covers the NEON level.
set -euo pipefail
cd "$(dirname "$0")/../.."

build=${BUILD:-build}/arm64
tests=(test_cpu_kernels test_cpu_contraction test_reduce test_permute test_ssd)

# shellcheck disable=SC2086 # CMAKE_FLAGS is a list
cmake -S . -B "$build" -G Ninja --log-level=WARNING -DTILEWAVE_TESTS=ON -DCMAKE_DISABLE_FIND_PACKAGE_Python=ON \
    -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc \
    -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;/usr/aarch64-linux-gnu" ${CMAKE_FLAGS:-}
cmake --build "$build" --parallel "$(nproc)" --target "${tests[@]}"
pattern="^($(IFS='|' && echo "${tests[*]}"))\$"
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error -R "$pattern"
