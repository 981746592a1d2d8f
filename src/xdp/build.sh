#!/bin/sh
# Compiles an XDP program. With no arguments, remakes the object that the crate embeds.
# The bytes depend on the compiler, so this is Debian 12's clang-14 and llvm-14.
set -eu
here=$(dirname "$0")
source=${1:-$here/filter.bpf.c}
object=$(realpath "${2:-$here/filter.bpf.o}")
cd "$(dirname "$source")"
clang-14 -target bpfel -mcpu=v3 -O2 -g -Wall -Werror -fno-strict-aliasing -fdebug-prefix-map="$PWD"=. -c "$(basename "$source")" -o "$object"
llvm-strip-14 --strip-debug "$object"
