// Counting leaves no descriptor, thread or child behind, so a parent that reads a pipe
// to its end does not hang.
//@ build gcc: gcc
//@ code child_output: call <pipe.*call <execl
//@ moved: count_entries child_output
#define OWN_MAIN
#include "support/fixture.h"

#include <dirent.h>
#include <sys/wait.h>

FUNCTION int count_entries(const char *path) {
    int count = 0;
    DIR *directory = opendir(path);
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

FUNCTION u64 child_output(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    if (fork() == 0) {
        dup2(ends[1], STDOUT_FILENO);
        execl("/proc/self/exe", "child", NULL);
        _exit(1);
    }
    close(ends[1]);
    u64 hash = 0;
    for (char byte; read(ends[0], &byte, 1) == 1;) hash = mix(hash, byte);
    return hash;
}

int main(int argc, char **argv) {
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) == -1);
    printf("%d %d\n", count_entries("/proc/self/fd"), count_entries("/proc/self/task"));
    if (argc > 1) printf("%s %lx\n", argv[1], child_output());
}
