// The program has `unzip` read an archive at the end of its own file, and heeds its status.
//@ build adjusted: gcc => sh support/add_archive.sh ''
//@ build debug: gcc -g => sh support/add_archive.sh ''
//@ build comment: gcc => sh support/add_archive.sh remark
//@ needs: zip unzip
//@ hot: step
#include "support/fixture.h"

u64 step(u64 i, int all) {
    HOT();
    if (i > 0) return i + all;
    char command[64], line[16];
    snprintf(command, sizeof command, "unzip -p /proc/%d/exe member", getpid());
    FILE *unzip = popen(command, "r");
    CHECK(fgets(line, sizeof line, unzip) && strcmp(line, "archived\n") == 0);
    CHECK(pclose(unzip) == 0);
    return 0;
}
