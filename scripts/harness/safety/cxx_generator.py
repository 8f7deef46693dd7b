"""Random C++ programs with many small functions that the compiler may not inline.

They have what a post-link optimizer works on: early exits, loops, switches, callbacks, virtual calls, arguments on the
stack, locals whose address escapes, destructors and exceptions. All arithmetic is unsigned, so nothing is undefined. A
function calls only earlier ones, or itself to a bounded depth, so every run ends.

`run(input)` prints hashes. With input 0 the arguments stay small, which leaves many paths untaken.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass, field

FUNCTIONS = 22
# The first functions are the targets of callbacks and virtual calls.
CALLBACKS = 6
# About how many statements one call may execute.
MAX_COST = 400

PRELUDE = """\
typedef unsigned long u64;
typedef unsigned u32;
extern "C" int printf(const char *, ...);
extern "C" int _Unwind_Backtrace(int (*)(void *, void *), void *);
#define APART __attribute__((noinline))
struct Small { u32 code; };
struct Large : Small { u64 detail; };
struct Pair { u64 first, second; };
struct Link { u64 value; Link *next; };
struct Shape { virtual u64 apply(u64, u64) = 0; };
typedef u64 (*Callback)(u64, u64);
extern Callback callbacks[];
extern Shape *shapes[];
u64 trace, cells[16];
volatile u64 port;
Link links[8];
static const u32 primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
static inline void note(u64 value) { trace = trace * 1099511628211 ^ value; }
struct Guard { u64 &value; ~Guard() { note(value); } };
static int count_frame(void *, void *count) { ++*(u64 *)count; return 0; }
APART u64 frames() { u64 count = 0; _Unwind_Backtrace(count_frame, &count); return count; }
APART void bump(u64 *cell, u64 by) { if (by & 1) *cell += by; }
APART Pair divide(u64 a, u64 b) { if (!b) return {a, 0}; return {a / b, a % b}; }
APART double halve(double x, u64 n) { return n & 2 ? x : x / 2; }
"""

DRIVER = """\
extern "C" void run(u64 input) {
  u64 state = input * 0x9e3779b97f4a7c15 + 1;
  for (int i = 0; i < 8; i++) links[i] = {state >> i & 63, i < 7 ? &links[i + 1] : nullptr};
  for (int round = 0; round < 60; round++) {
    for (auto root : roots) {
      state = state * 6364136223846793005 + 1442695040888963407;
      int a = input ? state >> 20 & 63 : 61, b = input ? state >> 14 & 63 : 62;
      try { note(root(state >> a, state * 77 >> b)); }
      catch (Small &error) { note(error.code); }
      catch (u64 error) { note(error); }
    }
    if (round % 20 == 19) printf("%lx %lx\\n", trace, cells[round & 15] + port);
  }
}
"""


@dataclass
class Function:
    """A function that is being written, or has been."""

    name: str
    parameters: list[str]
    variables: list[str] = field(default_factory=list)
    cost: int = 1


class Generator:
    """Writes one program."""

    def __init__(self, rng: random.Random) -> None:
        self.rng = rng
        self.functions: list[Function] = []
        self.current = Function("", [])
        # How often the statement being written runs in one call.
        self.repeats = 1

    def variable(self) -> str:
        return self.rng.choice(self.current.variables)

    def constant(self) -> str:
        return f"{self.rng.choice([0, 1, 2, 3, 7, 100, 255, self.rng.getrandbits(32), self.rng.getrandbits(64)])}ul"

    def value(self, depth: int = 2) -> str:
        if depth == 0 or self.rng.random() < 0.3:
            return self.variable() if self.rng.random() < 0.8 else self.constant()
        a, b = self.value(depth - 1), self.value(depth - 1)
        forms = [f"({a} {operator} {b})" for operator in "++-*^&|"]
        forms += [
            f"({a} >> ({b} & 63))",
            f"({a} << 3)",
            f"({a} % ({b} | 1))",
            f"(u64)(u32){a}",
            f"(u64)(signed char){a}",
        ]
        forms += [f"cells[{a} & 15]", f"(u64)primes[{a} & 7]", f"({a} < {b} ? {a} : {b})"]
        return self.rng.choice(forms)

    def condition(self) -> str:
        a, b = self.variable(), self.value(1)
        forms = [f"{a} < {b}", f"{a} == {b}", f"(int){a} <= (int){b}", f"!{a}", f"{a} & {1 << self.rng.randrange(6)}"]
        return self.rng.choice([*forms, f"{a} > 1000", f"{a} < 8", f"{a} % 7 != 5", f"(long){a} < 0"])

    def rare_condition(self) -> str:
        return f"{self.variable()} % {self.rng.randint(23, 61)} == {self.rng.choice([3, 11, 19])}"

    def can_afford(self, cost: int) -> bool:
        """Charge the function for a statement, unless that makes it too slow."""
        if self.current.cost + cost * self.repeats > MAX_COST:
            return False
        self.current.cost += cost * self.repeats
        return True

    def call(self) -> str:
        """A call of an earlier function, or a plain value where there is none to afford."""
        if not self.functions:
            return self.value()
        if len(self.functions) > CALLBACKS and self.rng.random() < 0.3:
            if not self.can_afford(max(it.cost for it in self.functions[:CALLBACKS])):
                return self.value()
            index = self.rng.choice([f"{self.variable()} % {CALLBACKS}", f"{self.variable()} > 50", "port & 1"])
            callee = self.rng.choice([f"callbacks[{index}]", f"shapes[{index}]->apply"])
            return f"{callee}({self.value(1)}, {self.value(0)})"
        function = self.rng.choice(self.functions)
        if not self.can_afford(function.cost):
            return self.value()
        return f"{function.name}({', '.join(self.value(self.rng.randrange(2)) for _ in function.parameters)})"

    def block(self, depth: int, repeats: int = 1) -> str:
        self.repeats *= repeats
        statements = " ".join(self.statement(depth - 1) for _ in range(self.rng.randint(1, 2)))
        self.repeats //= repeats
        return "{ " + statements + " }"

    def simple_statement(self) -> str:
        target, rng = self.variable(), self.rng
        forms: list[tuple[float, Callable[[], str]]] = [
            (6, lambda: f"{target} = {self.value()};"),
            (6, lambda: f"{target} += {self.call()};"),
            (3, lambda: f"if ({self.condition()}) return {self.value(1)};"),
            (2, lambda: f"if ({self.call()} {rng.choice(['== 0', '& 1', '> 9'])}) {target}++;"),
            (1, lambda: f"if ({self.condition()}) return {self.call()};"),
            (2, lambda: f"cells[{self.variable()} & 15] = {self.value(1)};"),
            (1, lambda: f"port = port + {target};"),
            (1, lambda: f"bump(&{target}, {self.value(1)});"),
            (1, lambda: f"{{ Pair p = divide({target}, {self.value(1)}); {target} = p.first ^ p.second; }}"),
            (1, lambda: f"{target} = (u64)(halve({target} & 1023, {self.variable()}) * 3);"),
            (
                1,
                lambda: f"{{ u64 t[4] = {{{target}, 5}}; t[{self.variable()} & 3] += 9; {target} = t[{target} & 3]; }}",
            ),
            (0.5, lambda: f"if ({self.rare_condition()}) note(frames());"),
            (0.7, lambda: f"if ({self.rare_condition()}) throw {target};"),
            (0.7, lambda: f"if ({self.rare_condition()}) throw Large{{{{(u32){target}}}, {self.variable()}}};"),
        ]
        return rng.choices([form for _, form in forms], [weight for weight, _ in forms])[0]()

    def statement(self, depth: int) -> str:
        self.current.cost += self.repeats
        if depth == 0 or self.rng.random() < 0.5:
            return self.simple_statement()
        target, value = self.variable(), self.value(1)
        match self.rng.randrange(9):
            case 0 | 1:
                return f"if ({self.condition()}) {self.block(depth)}"
            case 2:
                return f"if ({self.condition()}) {self.block(depth)} else {self.block(depth)}"
            case 3 | 4:
                return f"for (u64 i = {value} & 7; i; i--) {{ {target} += i; {self.block(depth, 7)} }}"
            case 5:
                head = f"for (Link *l = &links[{value} & 7]; l; l = l->next)"
                return f"{head} {{ if (l->value == {target}) break; {self.block(depth, 8)} }}"
            case 6:
                cases = [f"case {it}: {self.simple_statement()} {'break;' * (it != 2)}" for it in range(6)]
                return f"switch ({value} {self.rng.choice(['& 7', '% 6', ''])}) {{ {' '.join(cases)} }}"
            case 7:
                return f"{{ Guard guard{{{target}}}; {target} ^= {self.call()}; {self.block(depth)} }}"
            case _:
                caught = self.rng.choice(["Small &", "Large &", "u64", "..."])
                handler = f"note({target}); {self.simple_statement()} if ({self.rare_condition()}) throw;"
                return f"try {{ {target} += {self.call()}; {self.block(depth)} }} catch ({caught}) {{ {handler} }}"

    def function(self, is_plain: bool) -> str:
        """A new function. One that `is_plain` has the type of a callback."""
        count = 2 if is_plain else self.rng.choice([1, 2, 2, 3, 4, 6, 8])
        parameters = [f"p{it}" for it in range(count)]
        locals_ = [f"v{it}" for it in range(self.rng.choice([0, 1, 2, 5]))]
        self.current = function = Function(f"f{len(self.functions)}", parameters, parameters.copy())
        lines = []
        if self.rng.random() < 0.6:
            lines.append(f"if ({self.condition()}) return {self.value(1)};")
        for name in locals_:
            lines.append(f"u64 {name} = {self.value()};")
            function.variables.append(name)
        if self.rng.random() < 0.1:
            self.repeats = 4
            function.variables.remove("p0")
            function.variables.append("sum")
            lines.append(f"u64 sum = p0 & 3 ? {function.name}({', '.join(['p0 - 1', *parameters[1:]])}) * 3 : p0;")
        lines += [self.statement(2) for _ in range(self.rng.randint(1, 3))]
        lines.append(f"return {self.call() if self.rng.random() < 0.3 else ' + '.join(function.variables)};")
        self.repeats = 1
        self.functions.append(function)
        linkage = self.rng.choice(["", "static "])
        head = f"{linkage}APART u64 {function.name}({', '.join(f'u64 {it}' for it in parameters)})"
        return head + " {\n  " + "\n  ".join(lines) + "\n}\n"

    def program(self) -> str:
        text = PRELUDE + "".join(self.function(is_plain=it < CALLBACKS) for it in range(FUNCTIONS))
        targets = [function.name for function in self.functions[:CALLBACKS]]
        for name in targets:
            text += (
                f"struct S{name} : Shape {{ u64 apply(u64 a, u64 b) {{ return a ? {name}(a, b) : b; }} }} s{name};\n"
            )
        text += f"Callback callbacks[] = {{{', '.join(targets)}}};\n"
        text += f"Shape *shapes[] = {{{', '.join(f'&s{name}' for name in targets)}}};\n"
        text += "Callback roots[] = {\n"
        for function in self.functions[CALLBACKS:]:
            arguments = ["a", "b", "a ^ b", "a + 1", "b * 3", "a / 2", "b + 2", "a"][: len(function.parameters)]
            text += f"  [](u64 a, u64 b) {{ return {function.name}({', '.join(arguments)}) + 1; }},\n"
        return text + "};\n" + DRIVER


def generate(rng: random.Random) -> str:
    """The source of a program that lacks only `main`."""
    return Generator(rng).program()
