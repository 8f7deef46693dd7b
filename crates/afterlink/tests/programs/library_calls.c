// A library calls its own exports in the ways that a test of the slot must survive: with lazy binding, with arguments on
// the stack and in every register, and with an export that is interposed only after training.
//@ build lazy: gcc -fPIC -shared
//@ build now-stripped: gcc -fPIC -shared -Wl,-z,now => strip
//@ build no-plt: gcc -fPIC -shared -fno-plt
//@ build protected-lld: clang-22 -fPIC -shared -fsemantic-interposition -fuse-ld=lld -fcf-protection=full
//@ before: $CC -DPART -fPIC -shared -o replacement.so
//@ passes: library-calls inline
//@ hot: step
//@ seeds: 3
#include "support/fixture.h"

#include <dlfcn.h>

#ifdef PART
u64 small(u64 x) { return x + 1000; }
#else
FUNCTION u64 small(u64 x) { return x * 3 + 1; }

FUNCTION u64 many(u64 a, u64 b, u64 c, u64 d, u64 e, u64 f, u64 g) {
    return mix(mix(a + b, c + d), mix(e + f, g)) + (a % 50 ? 0 : stack_depth());
}

// Does what interposition would have done to the slots of `small`, where they are still writable or can be made so.
#include <link.h>
#include <sys/mman.h>
EXTERN HIDDEN char __ehdr_start[];
static void interpose(void) {
    void *replacement = dlsym(dlopen("./replacement.so", RTLD_NOW), "small");
    CHECK(replacement);
    u64 tags[DT_NUM] = {0}, base = (u64)__ehdr_start, changed = 0;
    for (ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
        if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
    u64 tables[2][2] = {{tags[DT_JMPREL], tags[DT_PLTRELSZ]}, {tags[DT_RELA], tags[DT_RELASZ]}};
    for (int table = 0; table < 2; table++) {
        for (u64 offset = 0; offset < tables[table][1]; offset += sizeof(ElfW(Rela))) {
            ElfW(Rela) *relocation = (void *)(tables[table][0] + offset);
            ElfW(Sym) *symbol = (ElfW(Sym) *)tags[DT_SYMTAB] + ELF64_R_SYM(relocation->r_info);
            if (strcmp((char *)tags[DT_STRTAB] + symbol->st_name, "small")) continue;
            u64 slot = base + relocation->r_offset, page = getpagesize();
            CHECK(!mprotect((void *)(slot & -page), page, PROT_READ | PROT_WRITE));
            *(void *volatile *)slot = replacement;
            changed++;
        }
    }
    CHECK(changed);
}

u64 step(u64 i, int all) {
    HOT();
    int is_interposed = all && i >= 100;
    if (all && i == 100) interpose();
    CHECK(small(i) == (is_interposed ? i + 1000 : i * 3 + 1));
    return many(i, small(7), 2, i * 5, 4, i ^ 9, i + 6);
}
#endif
