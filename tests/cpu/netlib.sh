#!/bin/bash
# Runs the GEMM parts of netlib's level-3 test programs, error exits included, against the library named by $1.
set -euo pipefail

library=$1
programs=/usr/lib/$(uname -m)-linux-gnu/blas
if [[ ! -x $programs/xblat3s ]]; then
    echo "skipped: netlib's test programs are not installed (Debian's libblas-test)"
    exit 77
fi

# A sanitizer's runtime has to be loaded first.
preload="$(ldd "$library" | awk '/libasan/ { print $3 }') $library"
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

# check PROGRAM INPUT SYMBOL PASSES: switches the other routines off, and sees that the program really called ours.
check() {
    rm -f ./*
    sed -E '/(SYMM|TRMM|TRSM|SYRK|SYR2K)/I s/ T / F /' "$programs/$2" |
        LD_LIBRARY_PATH=$programs LD_PRELOAD=$preload LD_DEBUG=bindings LD_DEBUG_OUTPUT=bindings \
            "$programs/$1" >stdout.out
    grep -hi gemm ./*.out
    grep -q "$1 .* to $library .*symbol .$3'" bindings.*
    [[ $(cat ./*.out | grep -ci 'gemm *PASSED') == "$4" ]]
    if grep -E 'FAIL|FATAL|SUSPECT|\*\*\*' ./*.out; then exit 1; fi
}

check xblat3s sblat3.in sgemm_ 2
check xblat3d dblat3.in dgemm_ 2
check xscblat3 sin3 cblas_sgemm 3
check xdcblat3 din3 cblas_dgemm 3
