#!/bin/sh
# add_payload.sh WHERE FILE: adds 16 bytes that no header explains to an ELF file, and then their offset as 16 digits.
# They go to the `end`, or `inside` the file, in front of a copy of the section headers.
set -eu
size=$(stat -c %s "$2")
table=$(od -An -j40 -N8 -tu8 "$2")
tail -c +$((table + 1)) "$2" >section-headers
printf 'appended payload%016d' "$size" >>"$2"
if [ "$1" = inside ]; then
    cat section-headers >>"$2"
    for shift in 0 8 16 24; do
        printf %b "\\0$(printf %o $(((size + 32) >> shift & 255)))"
    done | dd of="$2" bs=1 seek=40 conv=notrunc status=none
fi
