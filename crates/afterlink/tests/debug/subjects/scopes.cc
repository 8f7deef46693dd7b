// Names that only their own scope knows, and functions whose prologues end in another file.
#include <algorithm>
#include <vector>

#define APART __attribute__((noinline))

namespace outer {
struct Pair {
    long first, second;
};

namespace {
long bias = 5;
enum Tone { Dark = 7, Light };
struct Hidden {
    char bytes[3];
};
}

APART long measure(const std::vector<long> &values, long at) {
    long size = values.size();
    Pair pair{size, values[at % size]};
    Hidden hidden{{char(at)}};
    Tone tone = at & 1 ? Dark : Light;
    asm volatile("" : : "r"(&pair), "r"(&hidden), "r"(&tone) : "memory");
    bias++;
    return std::min(pair.first, pair.second);
}

APART long leaf(long value) { return value * 3 + bias; }
APART long first(const std::vector<long> &values) { return leaf(values.front()) ^ leaf(values.back()); }
APART long twig(long value) { return value * 5 + bias; }
APART long last(const std::vector<long> &values) { return values.back() ^ bias; }
}

// GCC describes `value` by the variable that it would point to.
static inline long scaled(const long *value) { return outer::leaf(*value) * *value; }

int main(int count, char **) {
    std::vector<long> values(count + 3, 2);
    long total = 0;
    for (long at = 0; at < 100; at++)
        total += outer::measure(values, at) + outer::first(values) + outer::leaf(at) + outer::last(values) + outer::twig(at);
    long kept = total + count;
    return scaled(&kept) == 0;
}
