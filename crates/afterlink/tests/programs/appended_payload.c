// The program reads an archive from the end of its own file.
//@ build gcc: gcc => printf 'appended payload' >>
//@ build stripped: gcc -s => printf 'appended payload' >>
//@ output: tail -c 16 $FILE =~ ^appended payload$
#include "support/fixture.h"

u64 step(u64 i, int all) {
    char payload[16];
    FILE *self = fopen("/proc/self/exe", "rb");
    CHECK(fseek(self, -16, SEEK_END) == 0 && fread(payload, 16, 1, self) == 1);
    fclose(self);
    CHECK(memcmp(payload, "appended payload", 16) == 0);
    return payload[i % 16] + all;
}
