// The program reads the ELF header at `__ehdr_start`, and must find there the segments that hold its code.
//@ build pie: gcc
//@ build static: gcc -static
//@ needs: eu-strip
//@ edit: strip $FILE
//@ edit: eu-strip $FILE
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

static u64 first_load(const Elf64_Ehdr *file) {
    const Elf64_Phdr *header = (const void *)((const char *)file + file->e_phoff);
    while (header->p_type != PT_LOAD) header++;
    return header->p_vaddr;
}

u64 step(u64 i, int all) {
    HOT();
    const Elf64_Ehdr *file = &__ehdr_start;
    OPAQUE(file);
    const Elf64_Phdr *header = (const void *)((const char *)file + file->e_phoff);
    CHECK(memcmp(file->e_ident, ELFMAG, SELFMAG) == 0);
    u64 here = (u64)__builtin_return_address(0), base = (u64)file - first_load(file), holders = 0;
    for (int n = 0; n < file->e_phnum; n++)
        holders += header[n].p_type == PT_LOAD && here - base - header[n].p_vaddr < header[n].p_memsz;
    CHECK(holders == 1);
    return i + all;
}
