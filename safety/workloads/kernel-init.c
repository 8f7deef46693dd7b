// The first process of safety/kernel's machine. Each line of /jobs names a file and a command of up to three words.
// The command runs with /subject leading to the file, and its wait status goes to the console.
#include <stdio.h>
#include <sys/mount.h>
#include <sys/reboot.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

int main(void) {
    struct utsname system;
    uname(&system);
    printf("\nrelease %s\n", system.release);
    mount("proc", "/proc", "proc", 0, NULL);
    FILE *jobs = fopen("/jobs", "r");
    char line[1024], file[256], words[3][256];
    for (int number = 0; fgets(line, sizeof line, jobs); number++) {
        int count = sscanf(line, "%255s %255s %255s %255s", file, words[0], words[1], words[2]) - 1, status;
        char *arguments[4] = {0};
        for (int i = 0; i < count; i++) arguments[i] = words[i];
        unlink("/subject");
        symlink(file, "/subject");
        fflush(stdout);
        if (fork() == 0) {
            alarm(60);
            execv(arguments[0], arguments);
            _exit(127);
        }
        wait(&status);
        printf("\njob %d status %d\n", number, status);
    }
    fflush(stdout);
    tcdrain(STDOUT_FILENO);
    reboot(RB_AUTOBOOT);
}
