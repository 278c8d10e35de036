#!/usr/bin/env bash
# Installs the build in folder $1, moves the result, and builds C and C++ clients against it by every route.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
for tool in c++ pkg-config readelf; do
    command -v $tool >/dev/null || { echo "skipped: $tool is not installed" && exit 77; }
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")/client" "$work"
cmake --install "$1" --prefix "$work/first" >/dev/null
cd "$work"
mv first moved

library=$(find "$work/moved" -name libtilewave.so)
export PKG_CONFIG_PATH=${library%/*}/pkgconfig
version=$(pkg-config --modversion tilewave)
[[ $(moved/bin/tilewave --version) == "tilewave $version" ]]
[[ $(readelf -d "$library") == *"soname: [libtilewave.so.${version%%.*}]"* ]]
(($(stat -L -c %s "$library") <= 5000000))
read -ra flags <<<"$(pkg-config --cflags tilewave) -Wall -Wextra -Wpedantic -Werror"
read -ra shared <<<"$(pkg-config --libs tilewave) -Wl,-rpath,${library%/*}"
read -ra static <<<"$(pkg-config --static --libs tilewave | sed 's/-ltilewave/-l:libtilewave.a/')"

for language in C CXX; do
    compiler=(cc -x c -std=c11)
    [[ $language == C ]] || compiler=(c++ -x c++ -std=c++11)
    find moved/include -name '*.h' | while read -r header; do
        echo "#include <${header#moved/include/}>" | "${compiler[@]}" "${flags[@]}" -fsyntax-only -
    done
    cmake -S client -B $language -DLANGUAGE=$language -DCMAKE_PREFIX_PATH="$work/moved" >/dev/null
    cmake --build $language >/dev/null
    "${compiler[@]}" "${flags[@]}" client/client.c -o $language/by_pkg_config "${shared[@]}"
    "${compiler[@]}" "${flags[@]}" client/client.c -o $language/by_pkg_config_static "${static[@]}"
    for client in client_tilewave client_static by_pkg_config by_pkg_config_static; do
        $language/$client
        [[ $client != *static || $(readelf -d $language/$client) != *libtilewave* ]]
        echo "$language $client: right"
    done
done

# The linker warns of dlopen, which these programs never call.
for client in client static; do
    cc -static "${flags[@]}" client/$client.c -o fully_static "${static[@]}" 2>link.log || cat link.log
    TILEWAVE_CACHE=$work/empty ./fully_static
done
