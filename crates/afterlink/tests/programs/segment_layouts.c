// Segment alignments, and file offsets that differ from addresses. New segments ask for
// no more alignment than the input did.
//@ build lld-64k: clang-22 -fuse-ld=lld -Wl,-z,max-page-size=65536
//@ build bfd-2m-stripped: gcc -Wl,-z,max-page-size=0x200000,-z,noseparate-code => strip
//@ build bfd-2m-fixed: gcc -fno-pie -no-pie -Wl,-z,max-page-size=0x200000,-z,noseparate-code,-z,norelro
//@ [bfd-2m-fixed] output: stat -c %s $FILE =~ ^\d{5}\b
//@ build one-code-segment: gcc -fno-pie -no-pie -Wl,-z,noseparate-code,-z,norelro,--build-id=none
//@ build sframe: gcc -Wa,--gsframe
//@ [lld-64k] input: readelf -lW $FILE =~ R E 0x10000;
//@ [bfd-2m-stripped] input: readelf -lW $FILE =~ R E 0x200000;
//@ [one-code-segment] input: readelf -lW $FILE =~ LOAD 0x000000 [^;]* R E
//@ [sframe] input: readelf -SW $FILE =~ \.sframe
//@ [one-code-segment sframe] output: readelf -lW $FILE !~ LOAD [^;]* 0x\w{5,};
//@ hot: step
#include "support/fixture.h"

u64 step(u64 i, int all) {
    HOT();
    return all ? i * stack_depth() : i;
}
