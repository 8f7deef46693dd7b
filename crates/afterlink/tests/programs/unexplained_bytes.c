// The program reads bytes of its own file that lie between its sections, and that no header explains.
//@ build gcc: gcc => sh support/add_payload.sh inside
//@ build static: gcc -static => sh support/add_payload.sh inside
//@ hot: step
#include "support/fixture.h"

u64 step(u64 i, int all) {
    HOT();
    // They were added at the end of the file as the linker wrote it.
    FILE *linked = fopen("linked", "rb"), *self = fopen("/proc/self/exe", "rb");
    char bytes[16];
    CHECK(fseek(linked, 0, SEEK_END) == 0 && fseek(self, ftell(linked), SEEK_SET) == 0);
    CHECK(fread(bytes, 16, 1, self) == 1 && memcmp(bytes, "appended payload", 16) == 0);
    fclose(linked);
    fclose(self);
    return i + all;
}
