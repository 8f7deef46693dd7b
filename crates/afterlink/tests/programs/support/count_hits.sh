#!/bin/sh
# count_hits.sh FILE FUNCTION...: prints how often a uprobe on each function would fire. A real one needs root.
#
# It finds the address as libbpf does: the name's only function in the dynamic symbols, or else in the static ones.
set -eu
file=$1
shift
addresses() { awk -v name="$1" '$4 == "FUNC" && $7 != "UND" && $8 == name { print "0x" $2 }'; }
anchor=$(nm "$file" | awk '$3 == "anchor" { print "0x" $1 }')
{
    echo 'set breakpoint pending on'
    echo 'tbreak getpgrp'
    echo 'run'
    for name; do
        address=$(readelf -W --dyn-syms "$file" | addresses "$name")
        [ -n "$address" ] || address=$(readelf -W --syms "$file" | addresses "$name")
        [ "$(echo "$address" | wc -w)" = 1 ] || { echo "$name is at: $address" >&2; exit 1; }
        echo "break *((char *)&anchor - $anchor + $address)"
        echo "ignore \$bpnum 100000"
    done
    echo 'continue'
    echo 'info breakpoints'
} > commands
if [ -e loader ]; then set -- ./loader "./$file"; else set -- "./$file"; fi
gdb -nx -batch -x commands --args "$@" all | sed -n 's/.*already hit \([0-9]*\) time.*/\1/p'
