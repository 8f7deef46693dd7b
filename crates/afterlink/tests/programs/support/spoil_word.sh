#!/bin/sh
# spoil_word.sh OUTPUT OLD NEW: replaces the word OLD by NEW throughout the copies in OUTPUT, and prints why the checker
# refuses the result. It fails if the checker does not.
start=$(readelf -SW "$1" | sed -n 's/.* \.afterlink\.text *PROGBITS *[0-9a-f]* \([0-9a-f]*\) .*/\1/p')
START=$start OLD=$2 NEW=$3 perl -0777 -pe '
  my ($old, $new) = map { pack "V", hex } @ENV{qw(OLD NEW)};
  substr($_, hex $ENV{START}) =~ s/\Q$old\E/$new/g' "$1" >spoiled
! "$AFTERLINK" verify input spoiled 2>&1
