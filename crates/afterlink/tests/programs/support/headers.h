// For programs that look at their own headers.
#pragma once

#include <link.h>

// Enough symbols to take the loader's tables into a second page.
#ifdef LARGE
__asm__(".pushsection .data\n"
        ".macro export; .globl exported\\@; exported\\@: .byte 0; .endm\n"
        ".rept 300; export; .endr\n"
        ".popsection");
#endif

EXTERN HIDDEN const Elf64_Ehdr __ehdr_start;

static inline int compare_headers(struct dl_phdr_info *module, size_t size, void *headers) {
    (void)size;
    return module->dlpi_phdr == headers && module->dlpi_phnum == __ehdr_start.e_phnum;
}

// Finds the program headers as older kernels do, and requires that the loader has the same.
static inline const Elf64_Phdr *own_headers(void) {
    const char *start = (const char *)&__ehdr_start;
    OPAQUE(start);
    void *headers = (void *)(start + __ehdr_start.e_phoff);
    CHECK(dl_iterate_phdr(compare_headers, headers));
    return headers;
}
