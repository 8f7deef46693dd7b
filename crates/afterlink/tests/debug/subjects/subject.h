#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

long mix(long value);
long smaller(long left, long right);
