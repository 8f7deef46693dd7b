"""Measure afterlink's defaults beside BOLT's best flags, and what each pass gives, as Markdown.

Each pass is measured by leaving it out. Run nothing else meanwhile. BOLT's three-way split takes about
five minutes on clang.
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

from harness.bench.race import race
from harness.bench.tools import (
    BOLT_FLAGS,
    LLVM,
    build_workloads,
    measure,
    parse_arguments,
    print_method,
    run_afterlink,
    run_bolt,
    workload,
)
from harness.markdown import figures, print_head, print_row
from harness.project import Command

WORKLOADS = ["clang", "python", "sqlite", "lua"]
# What other builds add to Clang's flags: rustc's, and CPython's with the PLT bypass.
MORE_BOLT_FLAGS = {
    "cdsplit": "-split-strategy=cdsplit -jump-tables=move -icf=all",
    "all": "-icf=all -inline-all -inline-ap -indirect-call-promotion=all -jump-tables=aggressive -frame-opt=hot"
    " -plt=hot",
}


def bolt_outputs(directory: Path, name: str, reuse: bool) -> dict[str, Path]:
    """BOLT's output for each set of flags that gives a working program."""
    usual = run_bolt(directory, name, reuse)
    outputs = {"usual": usual.optimized} if usual else {}
    for label, flags in MORE_BOLT_FLAGS.items():
        output, failed = (directory / f"{name}.bolt-{label}{suffix}" for suffix in ("", ".failed"))
        if not (reuse and (output.exists() or failed.exists())):
            output.unlink(missing_ok=True)
            files: Command = [directory / name, "-data", directory / f"{name}.fdata", "-o", output]
            subprocess.run([LLVM / "llvm-bolt", *files, *BOLT_FLAGS, *flags.split()], capture_output=True, check=False)
        if subprocess.run(workload(name, "eval", output), capture_output=True, check=False).returncode == 0:
            outputs[label] = output
        else:
            failed.touch()
    return outputs


def variants(afterlink: Path, directory: Path, name: str) -> dict[str, Path | None]:
    """The output for each change to the defaults, or None where it equals the default output."""
    default = run_afterlink(afterlink, directory, name).optimized
    optimize: Command = [afterlink, "optimize", directory / f"{name}.bare"]
    optimize += ["--profile", directory / f"{name}.live", "-o"]
    passes = json.loads(measure(*optimize, default, "--json")[1])["passes"]
    changes = [("--disable", each) for each in passes] + [("--tail-duplication", it) for it in ("moderate", "cache")]
    outputs: dict[str, Path | None] = {}
    for option, value in changes:
        output = directory / f"{name}.with-{value}"
        measure(*optimize, output, option, value)
        outputs[f"`{option} {value}`"] = None if output.read_bytes() == default.read_bytes() else output
    return outputs


def main() -> None:
    args = parse_arguments(__doc__, WORKLOADS)
    directory: Path = args.directory
    build_workloads(directory, *args.workloads)
    print_method(args.rounds)
    with figures("docs/benchmarks.md", "bench/passes best", args.write):
        print_head("Workload", "afterlink", "BOLT's best", "Its flags")
        ours, theirs = [], []
        effects: dict[str, list[str]] = {}
        for name in args.workloads:
            changed, peers = variants(args.afterlink, directory, name), bolt_outputs(directory, name, args.reuse_bolt)
            default = directory / f"{name}.fast"
            binaries = {"input": directory / f"{name}.bare", "afterlink": default} | peers
            results = race({label: workload(name, "eval", path) for label, path in binaries.items()}, args.rounds)
            best = max((label for label in peers if results[label].same_output), key=lambda it: results[it].speedup)
            print_row(name, results["afterlink"], results[best], best)
            ours.append(results["afterlink"].speedup)
            theirs.append(results[best].speedup)

            binaries = {"default": default} | {label: path for label, path in changed.items() if path}
            results = race({label: workload(name, "eval", path) for label, path in binaries.items()}, args.rounds)
            if not all(result.same_output for result in results.values()):
                sys.exit(f"a variant of {name} printed something else than the default did")
            for label in changed:
                result = results.get(label)
                effect = f"{result.speedup - 1:+.1%} ±{(result.high - result.low) * 50:.1f}" if result else "same file"
                effects.setdefault(label, []).append(effect)
        print_row("Geometric mean", *(f"{statistics.geometric_mean(each):.3f}x" for each in (ours, theirs)), "")

    print("\nThe change in speed against the defaults:\n")
    with figures("docs/benchmarks.md", "bench/passes each", args.write):
        print_head("With", *args.workloads)
        for label, cells in effects.items():
            print_row(label, *cells)
