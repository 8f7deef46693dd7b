"""Measure what each pass gives, by leaving it out, and print that as Markdown. Run nothing else meanwhile."""

import json
import sys
from pathlib import Path

from harness.bench.race import race
from harness.bench.tools import build_workloads, measure, parse_arguments, print_method, tune, workload
from harness.markdown import figures, print_head, print_row
from harness.project import Command

WORKLOADS = ["clang", "python", "sqlite", "lua"]


def variants(afterlink: Path, name: str, binary: Path) -> tuple[Path, dict[str, Path | None]]:
    """The default output, and that for each change to the defaults, which is None where it is the same."""
    default = tune(afterlink, name, binary)
    optimize: Command = [afterlink, "optimize", binary, "--profile", default.with_suffix(".live"), "-o"]
    passes = json.loads(measure(*optimize, default, "--json")[1])["passes"]
    changes = [("--disable", each) for each in passes] + [("--tail-duplication", it) for it in ("moderate", "cache")]
    outputs: dict[str, Path | None] = {}
    for option, value in changes:
        output = binary.with_suffix(f".with-{value}")
        measure(*optimize, output, option, value)
        outputs[f"`{option} {value}`"] = None if output.read_bytes() == default.read_bytes() else output
    return default, outputs


def main() -> None:
    args = parse_arguments(__doc__, WORKLOADS)
    build_workloads(args.directory, *args.workloads)
    print_method(args.rounds)
    effects: dict[str, list[str]] = {}
    for name in args.workloads:
        default, changed = variants(args.afterlink, name, args.directory / f"{name}.bare")
        binaries = {"default": default} | {label: path for label, path in changed.items() if path}
        results = race({label: workload(name, "eval", path) for label, path in binaries.items()}, args.rounds)
        if not all(result.same_output for result in results.values()):
            sys.exit(f"a variant of {name} printed something else than the default did")
        for label in changed:
            result = results.get(label)
            effect = f"{result.speedup - 1:+.1%} ±{(result.high - result.low) * 50:.1f}" if result else "same file"
            effects.setdefault(label, []).append(effect)

    with figures("docs/benchmarks.md", "bench/passes each", args.write):
        print_head("With", *args.workloads)
        for label, cells in effects.items():
            print_row(label, *cells)
