// A plug-in for qemu-user that counts what one thread of a program executes. It prints three numbers on standard error:
// instructions, taken branches, and how many cache lines hold 99% of the executed instructions.
//
// Debian ships no header for plug-ins, so what this needs of version 1 of their interface is declared here.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef uint64_t u64;
struct translation;
void qemu_plugin_register_vcpu_tb_trans_cb(u64 plugin, void (*callback)(u64, struct translation *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *, void (*callback)(unsigned, void *), int flags, void *);
void qemu_plugin_register_atexit_cb(u64 plugin, void (*callback)(u64, void *), void *);
u64 qemu_plugin_tb_vaddr(const struct translation *);
size_t qemu_plugin_tb_n_insns(const struct translation *);

int qemu_plugin_version = 1;

enum { INSTRUCTION_SIZE = 4, CACHE_LINE = 64, MAX_LINES = 1 << 20 };

struct block {
    u64 start, end, runs;
    struct block *earlier;
};

static struct block *latest;
static u64 expected, taken;
static struct line {
    u64 number, executed;
} lines[MAX_LINES];

static void run(unsigned processor, void *data) {
    struct block *block = data;
    taken += block->start != expected;
    expected = block->end;
    block->runs++;
}

static void translate(u64 plugin, struct translation *translation) {
    struct block *block = malloc(sizeof *block);
    u64 start = qemu_plugin_tb_vaddr(translation);
    *block = (struct block){start, start + INSTRUCTION_SIZE * qemu_plugin_tb_n_insns(translation), 0, latest};
    latest = block;
    qemu_plugin_register_vcpu_tb_exec_cb(translation, run, 0, block);
}

static int hotter_first(const void *left, const void *right) {
    const struct line *a = left, *b = right;
    return (a->executed < b->executed) - (a->executed > b->executed);
}

static void report(u64 plugin, void *data) {
    u64 total = 0, covered = 0, hot = 0;
    for (struct block *block = latest; block; block = block->earlier) {
        for (u64 address = block->start; address < block->end; address += INSTRUCTION_SIZE) {
            u64 number = address / CACHE_LINE, slot = number % MAX_LINES;
            while (lines[slot].number && lines[slot].number != number) slot = (slot + 1) % MAX_LINES;
            lines[slot] = (struct line){number, lines[slot].executed + block->runs};
            total += block->runs;
        }
    }
    qsort(lines, MAX_LINES, sizeof *lines, hotter_first);
    while (covered < total / 100 * 99) covered += lines[hot++].executed;
    fprintf(stderr, "%lu %lu %lu\n", total, taken, hot);
}

int qemu_plugin_install(u64 plugin, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translate);
    qemu_plugin_register_atexit_cb(plugin, report, NULL);
    return 0;
}
