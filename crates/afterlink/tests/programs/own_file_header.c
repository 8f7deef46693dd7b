// The program reads the ELF header at `__ehdr_start`. A static one gets a new header in front of that.
//@ build pie: gcc
//@ build static: gcc -static
//@ needs: eu-strip
//@ edit: strip $FILE
//@ edit: eu-strip $FILE
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

u64 step(u64 i, int all) {
    HOT();
    const Elf64_Ehdr *file = &__ehdr_start;
    OPAQUE(file);
    const Elf64_Phdr *header = (const void *)((const char *)file + file->e_phoff);
    CHECK(memcmp(file->e_ident, ELFMAG, SELFMAG) == 0);
    return header->p_type + i + all;
}
