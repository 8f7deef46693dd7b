// Code that `propagate`, `thread-jumps` and `fold` change. Tests find lines by the comments at their ends.
#include <stdio.h>
#include <stdlib.h>

#include "subject.h"

// Enough code to keep the arms of a branch apart, and far from their shared tail.
#define FILLER(count) __asm__ volatile(".rept " #count "; xchg %%r8, %%r9; .endr" ::: "r8", "r9")
// An instruction that the compiler must leave as it is.
#define SET(text, to, from) __asm__ volatile(text : "=r"(to) : "ri"(from))

// The arm that does not fall into the tail gets a copy of it, and loses its move to `kept`.
#define ARMS(move, source)                 \
    if (round & 1) {                       \
        FILLER(40);                        \
        SET(move " # odd", kept, source);  \
    } else {                               \
        FILLER(41);                        \
        SET(move " # even", kept, source); \
    }

APART static long constant(long round) {
    register long kept __asm__("rcx"), result __asm__("rax");
    SET("mov %1, %0", kept, 99);
    if (round & 1) {
        FILLER(40);
        SET("mov %1, %0", kept, -7); // odd move
    } else {
        FILLER(41);
        SET("mov %1, %0", kept, -9); // even move
    }
    SET("mov %1, %0", result, kept); // constant
    SET("mov $1, %0", kept, kept);
    return result;
}

APART static long copied(long round) {
    register long kept __asm__("rcx"), other __asm__("rdx"), result __asm__("rax");
    SET("mov %1, %0", kept, 99);
    SET("mov %1, %0", other, round + 1000);
    ARMS("mov %1, %0", other);
    SET("mov %1, %0", result, kept); // copied
    SET("mov $2, %0", other, other);
    SET("mov $1, %0", kept, kept); // lost
    return result;
}

APART static long narrowed(long round) {
    register long kept __asm__("rcx"), other __asm__("rdx"), result __asm__("rax");
    SET("mov %1, %0", kept, 99);
    SET("mov %1, %0", other, round - 1000);
    ARMS("mov %k1, %k0", other);
    SET("mov %k1, %k0", result, kept); // narrowed
    SET("mov $1, %0", kept, kept);
    return result;
}

APART static long odd(long value) { return mix(value) + 3; }

APART static long passes_on(long round) {
    if (round & 2)
        return odd(round); // tail call
    return 5;
}

APART static long branches(long round) {
    long total = round;
    // A branch to a jump, within one statement.
    __asm__ volatile("test $1, %b0; jz 1f; inc %0; jmp 2f; 1: jmp 2f; 2:" : "+r"(total)::"cc");
    for (long at = 0; at < 9; at++) {
        if (at == round % 8)
            break; // break
        total += mix(at);
    }
    return total;
}

APART static long first_twin(long first) {
    long first_mixed = mix(first);
    return mix(first_mixed) + first; // first twin
}

APART static long second_twin(long second) {
    long second_mixed = mix(second);
    return mix(second_mixed) + second; // second twin
}

APART static long first_leaf(long first) {
    return first * 5 + 77; // first leaf
}

APART static long second_leaf(long second) {
    return second * 5 + 77; // second leaf
}

int main(int count, char **words) {
    long total = 0, rounds = atol(words[count - 1]);
    for (long round = 0; round < rounds; round++) {
        total += constant(round);
        total += copied(round);
        total += narrowed(round);
        total += passes_on(round);
        total += branches(round);
        total += first_twin(round);
        total += second_twin(round + 100);
        total += first_leaf(round);
        total += second_leaf(round + 100);
    }
    printf("%ld\n", total);
    return 0;
}
