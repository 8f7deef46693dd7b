// The program reads an archive from its own file. It finds it from the end, by the offset that
// a trailer holds, and after the section headers, as an AppImage does.
//@ build gcc: gcc => sh support/add_payload.sh end
//@ build stripped: gcc => sh -c 'strip $0 && sh support/add_payload.sh end $0'
//@ build debug: gcc -g => sh support/add_payload.sh end
//@ build static: gcc -static => sh support/add_payload.sh end
//@ build static-pie: gcc -static-pie => sh support/add_payload.sh end
//@ hot: step
#include "support/fixture.h"
#include <elf.h>

static void read_at(FILE *self, long offset, int whence, void *bytes, size_t size) {
    CHECK(fseek(self, offset, whence) == 0 && fread(bytes, size, 1, self) == 1);
}

static void expect_payload(FILE *self, long offset, int whence) {
    char payload[16];
    read_at(self, offset, whence, payload, 16);
    CHECK(memcmp(payload, "appended payload", 16) == 0);
}

u64 step(u64 i, int all) {
    HOT();
    FILE *self = fopen("/proc/self/exe", "rb");
    char digits[17] = "";
    Elf64_Ehdr header;
    read_at(self, -16, SEEK_END, digits, 16);
    read_at(self, 0, SEEK_SET, &header, sizeof header);
    expect_payload(self, -32, SEEK_END);
    expect_payload(self, atol(digits), SEEK_SET);
    expect_payload(self, header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr), SEEK_SET);
    fclose(self);
    return i + all;
}
