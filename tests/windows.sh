#!/usr/bin/env bash
# Builds for Windows, and under Wine runs the CPU's tests and the Python package, and compiles GPU kernels with NVRTC's Windows DLL.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
cd "$(dirname "$0")/.."
root=$PWD build=$PWD/${BUILD:-build}/windows
export WINEPREFIX=$build/wine WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= LC_ALL=C.UTF-8 OMP_NUM_THREADS=2

python=$build/python-3.11
[[ -d $python/Lib/site-packages/numpy ]] || {
    micromamba create --quiet --yes --prefix "$python" --platform win-64 --channel conda-forge python=3.11
    pip install --quiet --disable-pip-version-check --no-warn-conflicts --target "$python/Lib/site-packages" \
        --python-version 3.11 --platform win_amd64 --only-binary :all: numpy==1.26.4
}

cmake -S . -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli --toolchain cmake/mingw.cmake \
    -DTILEWAVE_TESTS=ON -DTILEWAVE_WERROR=ON \
    -DPython_INCLUDE_DIR="$python/include" -DPython_LIBRARY="$python/libs/python311.lib"
cmake --build "$build" --parallel "$(nproc)"
wineboot --init 2>/dev/null
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --no-tests=error --exclude-regex 'sim:|_cuda|_hip|sweep'
wine "$build/test_sweep.exe" --count 60
PYTHONPATH=Z:$build/python wine "$python/python.exe" - <<'PYTHON' 2>&1 | cat
import numpy, tilewave
a = numpy.arange(6, dtype="float32").reshape(2, 3)
assert tilewave.plan_async(tilewave.gemm, a, a.T).result() is tilewave.plan(tilewave.gemm, a, a.T)
assert tilewave.gemm(a, a.T).tolist() == [[5, 14], [14, 50]]
assert tilewave.reduce(numpy.full(3, 2**30), "sum") == 3 * 2**30
PYTHON

# The DLL needs only what Windows has, and the headers suit Microsoft's dialect.
[[ -z $(objdump -p "$build/tilewave.dll" | grep 'DLL Name' | grep -vi 'kernel32\|msvcrt') ]]
for language in c c++; do
    find include cblas -name '*.h' -printf '#include "%p"\n' |
        clang --driver-mode=cl --target=x86_64-pc-windows-msvc /Zs /W4 /WX /Iinclude -Xclang -ffreestanding \
            "$([[ $language == c ]] && echo /TC || echo /TP)" -
done

# An environment as pip makes one, in a folder whose name is beyond any one code page.
work="$build/größe 模型"
packages=$work/Lib/site-packages
[[ -d $packages ]] || pip install --quiet --disable-pip-version-check --target "$packages" \
    --platform win_amd64 --only-binary :all: nvidia-cuda-nvrtc-cu12==12.8.93
cd "$work"
rm -rf cache ./*.pack ./*.txt
tilewave() { wine "$build/tilewave.exe" "$@"; }
export TILEWAVE_CACHE="Z:$work/cache" TILEWAVE_TUNING="Z:$work/记录.txt"
unset VIRTUAL_ENV CUDA_HOME CUDA_PATH CONDA_PREFIX

printf 'name;m;n;k\r\ngröße;65;33;17\r\n' | iconv -t UTF-16 >表.txt
[[ $(tilewave tune 表.txt --only 'grö*' --json --peak-tflops 1 --peak-gbps 1) == '{"name": "größe"'*'"right"'* ]]
grep -q -e '--m 65 --n 33 --k 17' 记录.txt
tilewave ssd --device cpu --time-ms 0 --length 70 --heads 2 --head-dim 16 --state 16

rows=("Z:$root/tests/nvrtc.txt" --only large,patch,reduce --arch sm90,sm86)
[[ $(tilewave compile "${rows[@]}" 2>&1) == *"NVRTC 12 or 13 was not found"* ]]
VIRTUAL_ENV="Z:$work" tilewave compile "${rows[@]}" --pack 包.pack
tilewave compile "${rows[@]}" --pack 包.pack >/dev/null                # from the cache, over the read-only file
TILEWAVE_CACHE=none tilewave run "${rows[@]}" --pack 包.pack >/dev/null # from the pack
wineserver --wait
