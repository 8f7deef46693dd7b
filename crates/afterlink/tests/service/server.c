// `server` answers each line on the pipe `requests` with one on `answers`, after WORK milliseconds of processor time, of
// which a short-lived child uses half. `server MILLISECONDS` only uses that much, as a load generator does.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void burn(int milliseconds) {
  for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
    for (volatile int i = 0; i < 10000; i++) continue;
}

int main(int argc, char **argv) {
  if (argc > 1) return burn(atoi(argv[1])), 0;
  int requests = open("requests", O_RDWR), answers = open("answers", O_RDWR);
  // Starting takes long, and is not to be timed.
  burn(50);
  char line = '\n';
  while (write(answers, &line, 1) == 1 && read(requests, &line, 1) == 1) {
    if (fork() == 0) return burn(WORK / 2), 0;
    wait(NULL);
    burn(WORK / 2);
  }
}
