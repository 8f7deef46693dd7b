// What safety/kernel rewrites. It tests what a program has from the kernel: zero-filled data, a heap, thread storage
// and its program headers.
#define _GNU_SOURCE
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

// A note of an unknown kind keeps the program headers from growing in place.
#ifdef NOTE
__asm__(".pushsection .note.foreign, \"a\", @note\n"
        ".balign 4; .long 8, 4, 1; .asciz \"Foreign\"; .long 0\n"
        ".popsection");
#endif

// These symbols take the loader's tables into a second page, where the program headers can go.
#ifdef EXPORTS
__asm__(".pushsection .data\n"
        ".macro export; .globl exported\\@; exported\\@: .byte 0; .endm\n"
        ".rept 300; export; .endr\n"
        ".popsection");
#endif

extern const Elf64_Ehdr __ehdr_start __attribute__((visibility("hidden")));
static volatile unsigned char zeros[100000];
static __thread volatile unsigned per_thread = 7;

__attribute__((noinline)) static unsigned count_and_fill(void) {
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof zeros; i++) sum += zeros[i]++;
    return sum;
}

int main(void) {
#ifndef LIBRARY
    // Linux before 5.18 takes the program headers to lie where this expects them, so it stands in for booting one.
    const Elf64_Phdr *headers = (void *)getauxval(AT_PHDR), *first = headers;
    while (first->p_type != PT_LOAD) first++;
    const Elf64_Ehdr *file = __ehdr_start.e_type == ET_EXEC ? (void *)first->p_vaddr : &__ehdr_start;
    if (first->p_offset != 0 || (char *)headers != (char *)file + file->e_phoff) return 2;
#endif
    if (count_and_fill() != 0 || count_and_fill() != sizeof zeros || per_thread != 7) return 3;
    char *text = calloc(1, 50000);
    snprintf(text + 40000, 100, "%.1f", per_thread / 2.0);
    return strcmp(text + 40000, "3.5") == 0 ? 0 : 4;
}
