// The program names a note by address: in an instruction, in a pointer, or as a dynamic symbol. The note is
// of a kind that could otherwise make way for the program headers.
//@ build operand: gcc
//@ build immediate: gcc -fno-pie -no-pie
//@ build pointer: gcc -DPOINTER
//@ build word: gcc -DPOINTER -fno-pie -no-pie
//@ build static: gcc -static -fno-pie
//@ build symbol: gcc -DSYMBOL -rdynamic
//@ [immediate] code step: mov \$0x400[0-3]..,
//@ edit: strip $FILE
//@ hot: step
#include "support/fixture.h"
#include <dlfcn.h>

__asm__(".pushsection .note.package, \"a\", @note\n"
        ".balign 4; .long 4, 16, 0xcafe1a7e; .asciz \"FDO\"\n"
        ".globl package; .type package, @object; package: .asciz \"{\\\"version\\\":\\\"1\\\"}\"\n"
        ".popsection");

extern const char package[];
#ifdef POINTER
static const char *volatile pointer = package;
#endif

u64 step(u64 i, int all) {
    HOT();
#if defined(POINTER)
    const char *text = pointer;
#elif defined(SYMBOL)
    const char *text = dlsym(RTLD_DEFAULT, "package");
#else
    const char *text = package;
#endif
    OPAQUE(text);
    CHECK(strcmp(text, "{\"version\":\"1\"}") == 0);
    return i + all;
}
