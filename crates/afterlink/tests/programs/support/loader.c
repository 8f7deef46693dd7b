// Opens the library named by the first argument and calls its `main` with the rest.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char **argv) {
    void *library = dlopen(argv[1], RTLD_LAZY | RTLD_GLOBAL);
    int (*entry)(int, char **) = library ? dlsym(library, "main") : NULL;
    if (!entry) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    return entry(argc - 1, argv + 1);
}
