// With --huge-pages, hot code runs from anonymous memory that is marked for huge pages, and the program as before.
//@ build pie: gcc
//@ build fixed: gcc -fno-pie -no-pie
//@ build lld-stripped: clang-22 -fuse-ld=lld => strip
//@ build static: gcc -static
//@ build shared: gcc -fPIC -shared
//@ needs: /sys/kernel/mm/transparent_hugepage llvm-strip-22 patchelf
//@ options: --huge-pages
//@ [pie fixed lld-stripped static] output: env REPORT=1 ./$FILE all =~ starts on a huge page; not from the file; VmFlags: rd ex [^;]*hg
//@ [pie fixed lld-stripped shared] edit: strip $FILE
//@ [pie fixed lld-stripped shared] edit: llvm-strip-22 $FILE
//@ [pie shared] edit: patchelf --set-rpath /a/path/too/long/for/the/old/string/table $FILE
//@ hot: step
#include "support/fixture.h"

// Describes the mapping that holds its caller.
FUNCTION HIDDEN void report(void) {
    u64 code = (u64)__builtin_return_address(0), start, end, inode;
    FILE *maps = fopen("/proc/self/smaps", "r");
    char line[4096];
    int is_own = 0;
    while (fgets(line, sizeof line, maps)) {
        if (sscanf(line, "%lx-%lx %*s %*s %*s %lu", &start, &end, &inode) == 3) {
            is_own = start <= code && code < end;
            if (is_own && start % (2 << 20) == 0 && end % (2 << 20) == 0) puts("starts on a huge page");
            if (is_own && inode == 0) puts("not from the file");
        } else if (is_own && strncmp(line, "VmFlags", 7) == 0) {
            fputs(line, stdout);
        }
    }
    fclose(maps);
}

FUNCTION HIDDEN void idle(void) { __asm__ volatile(""); }

u64 step(u64 i, int all) {
    HOT();
    void (*volatile action)(void) = i == 0 && getenv("REPORT") ? report : idle;
    action();
    return i * stack_depth() + all;
}
