// A small program with one of each thing that afterlink reads: tables of offsets and of labels, a cold part,
// exception tables with types and a specification, indirect calls, and a static probe.
extern "C" void abort();

#define INTACT __attribute__((noipa))

INTACT long choose(long x) {
    switch (x & 15) {
    case 0: return x + 11;
    case 1: return x * 7;
    case 2: return x ^ x >> 3;
    case 3: return x - (x << 9);
    case 4: return x / 3;
    case 5: if (x < 0) abort();
    }
    return x;
}

INTACT long interpret(const unsigned char *code, long x) {
    static const void *const handlers[] = {&&stop, &&add, &&call};
    goto *handlers[*code++];
add: x += 3;
    goto *handlers[*code++];
call: x = choose(x);
    goto *handlers[*code++];
stop: return x;
}

INTACT long raise_some(long x) throw(long, char) {
    __asm__ volatile("1: nop; .pushsection .note.stapsdt, \"\", @note; .long 8, 32, 3; .asciz \"stapsdt\"\n"
                     ".quad 1b, 0, 0; .ascii \"a\\0b\\0\\0\\0\\0\\0\"; .popsection");
    if (x % 7 == 0) throw x;
    return x;
}

long (*steps[])(long) = {choose, raise_some};

int main() {
    long sum = 0;
    for (long i = 0; i < 1000; i++) try {
        sum += steps[i % 9 == 0](i) + interpret((const unsigned char *)"\1\2\1", i);
    } catch (long) {
        sum++;
    } catch (...) {
        abort();
    }
    return sum == 0;
}
