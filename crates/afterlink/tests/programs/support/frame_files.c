// A library whose constructor prints the file of each frame beneath it.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <stdio.h>

__attribute__((constructor)) static void print_files(void) {
    void *frames[64];
    int count = backtrace(frames, 64);
    Dl_info info;
    for (int n = 0; n < count; n++) puts(dladdr(frames[n], &info) ? info.dli_fname : "unknown");
}
