// A static program takes its ELF header to lie just before the program headers that the kernel names, as Zig's do.
//@ build fixed: gcc -static
//@ build crowded: gcc -static-pie -Wl,-T,script
//@ before: echo 'SECTIONS { .early : { KEEP(*(.early)) } } INSERT BEFORE .note.gnu.build-id;' >script
//@ needs: eu-strip
//@ edit: strip $FILE
//@ edit: eu-strip $FILE
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

#include <sys/auxv.h>

__attribute__((section(".early"))) const char version[] = "version 1.0";

u64 step(u64 i, int all) {
    HOT();
    const Elf64_Ehdr *file = (const Elf64_Ehdr *)getauxval(AT_PHDR) - 1;
    CHECK(memcmp(file->e_ident, ELFMAG, SELFMAG) == 0);
    CHECK((const char *)file + file->e_phoff == (const char *)own_headers() && file->e_phnum == getauxval(AT_PHNUM));
    return i + all;
}
