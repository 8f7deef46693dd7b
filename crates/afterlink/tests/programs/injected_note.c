// A note's section header has no address and overlaps its neighbours, as in a single executable of Node.js.
// The program finds the note by its segment.
//@ build pie: gcc => sh support/misplace_note.sh
//@ build fixed: gcc -fno-pie -no-pie => sh support/misplace_note.sh
//@ hot: step
#include "support/fixture.h"
#include <link.h>

__asm__(".pushsection .note.added, \"a\", @note\n"
        ".balign 4; .long 8, 8, 0; .asciz \"Fixture\"; .asciz \"a blob.\"\n"
        ".popsection");

static int has_blob(struct dl_phdr_info *module, size_t size, void *unused) {
    for (const Elf64_Phdr *it = module->dlpi_phdr; it < module->dlpi_phdr + module->dlpi_phnum; it++) {
        const char *notes = (char *)module->dlpi_addr + it->p_vaddr;
        if (it->p_type == PT_NOTE && memmem(notes, it->p_memsz, "Fixture\0a blob.", 16)) return 1;
    }
    return 0;
}

u64 step(u64 i, int all) {
    HOT();
    CHECK(dl_iterate_phdr(has_blob, NULL));
    return i + all;
}
