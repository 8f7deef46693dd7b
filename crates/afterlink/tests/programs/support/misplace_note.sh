#!/bin/sh
# misplace_note.sh FILE: takes the address out of the header of the section `.note.added`, and makes it too long.
set -eu
index=$(readelf -SW "$1" | sed -n 's/.*\[ *\([0-9]*\)\] \.note\.added .*/\1/p')
header=$(($(od -An -j40 -N8 -tu8 "$1") + index * 64))
dd if=/dev/zero of="$1" bs=1 seek=$((header + 16)) count=8 conv=notrunc status=none
printf '\144' | dd of="$1" bs=1 seek=$((header + 32)) conv=notrunc status=none
