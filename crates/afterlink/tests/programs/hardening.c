// Stack marking, RELRO and branch protection. The harness compares the headers of every
// output; this program also looks at what the loader made of them.
//@ build pie: gcc -fcf-protection=full -Wl,-z,relro,-z,now,-z,noexecstack,-z,ibt,-z,shstk
//@ build shared-stripped: clang-22 -fcf-protection=full -fPIC -shared -fuse-ld=lld -Wl,-z,now,-z,noexecstack,-z,shstk => strip
//@ input: readelf -lW $FILE =~ GNU_STACK [^;]* RW 0
//@ input: readelf -lW $FILE =~ GNU_RELRO
//@ input: readelf -lW $FILE =~ GNU_PROPERTY
//@ code work: >:; endbr64.*notrack jmp
//@ [pie] output: objdump -d -j .text --no-addresses --no-show-raw-insn $FILE =~ <work.original>:; endbr64; jmp
//@ output: objdump -d -j .afterlink.text $FILE =~ notrack jmp
//@ hot: work
#include "support/fixture.h"

FUNCTION u64 work(unsigned kind, u64 x) {
    HOT();
    switch (kind) { EIGHT_CASES(x) }
    return x;
}

u64 (*volatile pointer)(unsigned, u64) = work;

static void check_no_writable_code(void) {
    char line[4096];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) CHECK(!strstr(line, " rwx"));
    fclose(maps);
}

u64 step(u64 i, int all) {
    if (i == 0) check_no_writable_code();
    return pointer(i % (all ? 9 : 6), i);
}
