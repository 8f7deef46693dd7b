// A note holds the distance from itself to a variable, as Crashpad's does. It stands where the program
// headers would grow, so they go elsewhere: over the loader's tables if those reach a second page, or else
// to a new segment.
//@ build bfd: gcc
//@ build lld: clang-22 -fuse-ld=lld
//@ build fixed: gcc -fno-pie -no-pie
//@ build static: gcc -static
//@ build static-pie: gcc -static-pie
//@ build bfd-large: gcc -DLARGE -rdynamic
//@ build lld-large: clang-22 -fuse-ld=lld -DLARGE -rdynamic
//@ build fixed-large: gcc -fno-pie -no-pie -DLARGE -rdynamic
//@ build shared-large: gcc -fPIC -shared -DLARGE
//@ needs: llvm-strip-22 eu-strip
//@ [bfd-large lld-large fixed-large shared-large] output: readelf -h $FILE =~ program headers: 4096
//@ edit: strip $FILE
//@ [bfd lld fixed static-pie bfd-large lld-large fixed-large shared-large] edit: llvm-strip-22 $FILE
//@ edit: eu-strip $FILE
//@ hot: step
#include "support/fixture.h"
#include "support/headers.h"

HIDDEN __attribute__((used)) char annotations[1 << 16];

__asm__(".pushsection .note.distance, \"a\", @note\n"
        ".balign 4; .long 8, 4, 1; .asciz \"Fixture\"; .long annotations - .\n"
        ".popsection");

u64 step(u64 i, int all) {
    HOT();
    const Elf64_Phdr *headers = own_headers();
    u64 found = 0, bias = 0;
    for (int n = 0; n < __ehdr_start.e_phnum; n++) {
        const Elf64_Phdr *header = &headers[n];
        if (header->p_type == PT_LOAD && header->p_offset == 0) bias = (u64)&__ehdr_start - header->p_vaddr;
        if (header->p_type != PT_NOTE) continue;
        const char *name = memmem((char *)(bias + header->p_vaddr), header->p_memsz, "Fixture", 8);
        if (name) found += name + 8 + *(const int *)(name + 8) == annotations;
    }
    CHECK(found == 1);
    return i + (all ? stack_depth() : 0);
}
