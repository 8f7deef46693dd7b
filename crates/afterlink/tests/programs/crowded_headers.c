// A linker script puts ordinary data right behind the program headers, so they cannot grow in place.
//@ build pie: gcc -Wl,-T,script
//@ build debug: gcc -g -Wl,-T,script
//@ build large: gcc -static-pie -Wl,-T,script
//@ before: echo 'SECTIONS { .early : { KEEP(*(.early)) } } INSERT BEFORE .note.gnu.build-id;' >script
//@ needs: llvm-strip-22 eu-strip
//@ input: readelf -SW $FILE =~ \.early PROGBITS 0000000000000[0-3]
//@ edit: strip $FILE
//@ edit: llvm-strip-22 $FILE
//@ edit: eu-strip $FILE
//@ edit: objcopy --only-keep-debug $FILE debug && objcopy -S --add-gnu-debuglink=debug $FILE
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

__attribute__((section(".early"))) const char version[] = "version 1.0";
static u64 zero_filled[1 << 16];

u64 step(u64 i, int all) {
    HOT();
    const char *text = version;
    OPAQUE(text);
    CHECK(strcmp(text, "version 1.0") == 0 && zero_filled[i * 300]++ == 0);
    return own_headers()->p_type + (all ? stack_depth() : i);
}
