// limited MILLISECONDS PROGRAM [ARGUMENT...]
// Runs a program that may be corrupt, for that much CPU time, with little memory and without a core dump.
#include <errno.h>
#include <stdlib.h>
#include <sys/personality.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

static void limit(int resource, rlim_t value) {
    struct rlimit both = {value, value};
    setrlimit(resource, &both);
}

int main(int argc, char **argv) {
    if (argc < 3) return 125;
    limit(RLIMIT_CORE, 0);
    limit(RLIMIT_DATA, 1 << 28);
    limit(RLIMIT_FSIZE, 1 << 26);
    // Where the system allows it, a stray read then finds the same value on every run.
    personality(ADDR_NO_RANDOMIZE);

    // Timers outlive `exec`. A busy machine does not use up CPU time, and the alarm ends a program that blocks.
    long milliseconds = atol(argv[1]);
    struct itimerval timer = {.it_value = {milliseconds / 1000, milliseconds % 1000 * 1000}};
    setitimer(ITIMER_PROF, &timer, NULL);
    alarm(30);

    // A child that another test is starting may still hold the descriptor that wrote the program.
    while (execv(argv[2], argv + 2) && errno == ETXTBSY) usleep(1000);
    return 126;
}
