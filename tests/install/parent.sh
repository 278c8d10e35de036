#!/usr/bin/env bash
# Builds Tilewave inside a C++ project, which must get the libraries that it links to and nothing else.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

for route in FetchContent add_subdirectory; do
    cmake -S "$here/parent" -B $route -DROUTE=$route -DSOURCES="$here/../.." -DCMAKE_C_FLAGS=-O0 >/dev/null
done
cmake --build FetchContent --parallel 2 >/dev/null
FetchContent/client_tilewave
FetchContent/client_static
cmake --install FetchContent --prefix installed >/dev/null
[[ ! -e installed && -z $(find . -name '*cblas.so*' -o -name compile_commands.json) ]]
