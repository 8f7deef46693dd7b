#!/bin/sh
# add_archive.sh COMMENT FILE: appends a ZIP archive to a file, with offsets that count from the start of the file.
set -eu
echo archived >member
printf %s "$1" | zip -qz archive.zip member
cat "$2" archive.zip >joined.zip
zip -qA joined.zip
cat joined.zip >"$2"
