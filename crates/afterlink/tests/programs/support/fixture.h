// What the C and C++ test programs share. A program defines `step`, and `main`
// prints a hash of its results. `all` is zero in training, and nonzero when the
// program should also take paths that training never saw.
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

typedef unsigned long u64;

#ifdef __cplusplus
#define EXTERN extern "C"
#else
#define EXTERN extern
#endif

// Keeps a function whole and under its own name.
#ifdef __clang__
#define INTACT __attribute__((noinline, used))
#else
#define INTACT __attribute__((noipa))
#endif
#define FUNCTION EXTERN INTACT
#define HIDDEN __attribute__((visibility("hidden")))

// Hides a variable's value from the optimizer.
#define OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition))

// Assembly in the text section, and a function with a size and an unwind entry.
#define ASM(text) __asm__(".pushsection .text\n" text "\n.popsection")
#define ENTRY(name) ".globl " #name "; .hidden " #name "; .type " #name ", @function; " #name ":\n"
#define END(name) "\n.size " #name ", . - " #name "\n"
#define ASM_FUNCTION(name, body) \
    ASM(".p2align 4\n" ENTRY(name) ".cfi_startproc\n" body "\n.cfi_endproc" END(name))

// Eight cases that no compiler turns into a table of values.
#define EIGHT_CASES(x)                \
    case 0: x += 11; break;           \
    case 1: x *= 7; break;            \
    case 2: x ^= x >> 3; break;       \
    case 3: x -= x << 9; break;       \
    case 4: x = ~x; break;            \
    case 5: x /= 3; break;            \
    case 6: x = x * x + 1; break;     \
    case 7: x = x << 13 | x >> 51; break;

// A list of opcodes, long enough that the loop over them counts as hot.
#define FOUR_TIMES(...) __VA_ARGS__, __VA_ARGS__, __VA_ARGS__, __VA_ARGS__
#define REPEATED(...) FOUR_TIMES(FOUR_TIMES(__VA_ARGS__))

// Says on standard error, once per place, whether this line runs in the copy.
#define HOT()                        \
    do {                             \
        static char seen[2];         \
        report_site(__func__, seen); \
        __asm__ volatile("");        \
    } while (0)

// The copies lie past everything that the linker laid out.
EXTERN HIDDEN char _end[];

static __attribute__((noinline, unused)) void report_site(const char *function, char *seen) {
    int copy = (u64)__builtin_return_address(0) >= (u64)_end;
    if (!seen[copy]) {
        seen[copy] = 1;
        fprintf(stderr, "%s: %s\n", function, copy ? "copy" : "original");
    }
}

static inline __attribute__((noreturn, cold)) void fail(const char *condition) {
    fprintf(stderr, "check failed: %s\n", condition);
    _exit(1);
}

static inline u64 mix(u64 hash, u64 value) {
    return (hash ^ hash >> 29 ^ value) * 0x100000001b3;
}

// An address in the frame of `main`. A static program's unwinder may not know its callers.
static u64 main_frame __attribute__((unused));

static inline _Unwind_Reason_Code count_frame(struct _Unwind_Context *context, void *depth) {
    if (_Unwind_GetCFA(context) > main_frame) return _URC_END_OF_STACK;
    ++*(u64 *)depth;
    return _URC_NO_REASON;
}

// The number of frames that the unwinder finds, up to `main`.
static inline u64 stack_depth(void) {
    u64 depth = 0;
    _Unwind_Backtrace(count_frame, &depth);
    return depth;
}

#if !defined(PART) && !defined(OWN_MAIN)
// Hidden, or a library would call the `step` that glibc exports.
FUNCTION HIDDEN u64 step(u64 i, int all);

int main(int argc, char **argv) {
    CHECK(argc == 2);
    main_frame = (u64)__builtin_frame_address(0);
    int all = strcmp(argv[1], "all") == 0;
    u64 hash = 0;
    for (u64 i = 0; i < 200; i++) hash = mix(hash, step(i, all));
    printf("%lx\n", hash);
    return 0;
}
#endif
