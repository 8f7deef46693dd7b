"""For PyPy, whose collector moves objects, and whose compiler writes code at run time."""

import contextlib
import gc
import signal
import sys
import traceback


def parse(text: str, depth: int) -> int:
    """A number, from the bottom of a stack."""
    return int(text) if depth == 0 else parse(text, depth - 1) + 1


def work(count: int) -> int:
    """Enough to be compiled."""
    return sum(parse(str(i), 3) for i in range(count))


print(work(5000), flush=True)
scenario = sys.argv[1]
if scenario == "errors":
    for i in range(5000):
        with contextlib.suppress(ValueError):
            parse("x" if i % 7 else "1", 3)
elif scenario == "collect":
    kept = [[[str(i)] for i in range(20000)] for _ in range(8) if gc.collect() != -1]
    print(sum(int(cell[0]) for row in kept for cell in row))
elif scenario == "overflow":
    with contextlib.suppress(RecursionError):
        parse("1", -1)
elif scenario == "signal":
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        work(sys.maxsize)
elif scenario == "backtrace":
    traceback.print_stack(file=sys.stdout)
elif scenario == "crash":
    parse("x", 3)
