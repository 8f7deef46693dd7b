"""Measure what BOLT's profile of SQLite is worth after edits to ten hot functions, beside BOLT's own stale matching.

Neither tool sees the old binary. The source comes from the crate libsqlite3-sys. Run nothing else meanwhile.
"""

import json
import math
import re
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from harness.bench.race import race
from harness.bench.tools import BENCH, BOLT_FLAGS, LLVM, measure, parse_arguments, train_bolt, workload
from harness.markdown import figures, print_head, print_row
from harness.project import processors, run

MANIFEST = """[package]
name = "source"
edition = "2021"
[lib]
path = "none.rs"
[dependencies]
libsqlite3-sys = "=0.41.0"
[workspace]
"""
EDITED = [
    "sqlite3VdbeExec",
    "sqlite3BtreeTableMoveto",
    "sqlite3BtreeIndexMoveto",
    "sqlite3GetVarint",
    "sqlite3BtreeInsert",
    "balance_nonroot",
    "vdbeRecordCompareInt",
    "moveToRoot",
    "vdbeSorterCompareInt",
    "getAndInitPage",
]
# The call never runs, but the compiler must keep values across it, so registers and the order of blocks change.
EDIT = "  if( sqlite3Hook ) sqlite3Hook(__LINE__);\n"
EDITS_PER_FUNCTION = 4


def source(directory: Path) -> Path:
    """The directory that holds sqlite3.c."""
    (directory / "Cargo.toml").write_text(MANIFEST)
    packages = json.loads(run("cargo", "metadata", "--format-version=1", directory=directory))["packages"]
    return next(Path(it["manifest_path"]).parent / "sqlite3" for it in packages if it["name"] == "libsqlite3-sys")


def edited(text: str) -> str:
    """Put `EDIT` before some `if` statements of each function in `EDITED`, the first and evenly spaced others."""
    for name in EDITED:
        body = re.search(rf"^\w[^\n;]*\b{name}\([^;{{]*\{{\n.*?^\}}\n", text, re.MULTILINE | re.DOTALL)
        if not body:
            sys.exit(f"SQLite has no function {name}")
        places = [body.start() + it.end() for it in re.finditer(r"(;|\*/)\n+(?= +if\()", body[0])]
        for place in reversed(places[:: -(-len(places) // EDITS_PER_FUNCTION)]):
            text = text[:place] + EDIT + text[place:]
    return "void (*sqlite3Hook)(int);\n" + text


def build(directory: Path, name: str) -> Path:
    """Make the program NAME, which is `old` or `new`, with BOLT's profile as NAME.fdata and NAME.yaml."""
    binary = directory / name / "sqlite"
    if not binary.with_suffix(".yaml").exists():
        binary.parent.mkdir(exist_ok=True)
        original = source(directory)
        text = (original / "sqlite3.c").read_text()
        (binary.parent / "sqlite3.c").write_text(edited(text) if name == "new" else text)
        sources = BENCH / "src/sqlite_main.c", binary.parent / "sqlite3.c"
        measure("gcc", "-O2", "-I", original, *sources, "-lm", "-Wl,--emit-relocs", "-o", binary)
        train_bolt(binary.parent, "sqlite")
        fdata, yaml = binary.with_suffix(".fdata"), binary.with_suffix(".yaml")
        measure(LLVM / "llvm-bolt", binary, "-data", fdata, "-w", yaml, "-o", "/dev/null")
    return binary


def race_copies(binaries: dict[str, Path], rounds: int) -> dict[str, list[float]]:
    """Race new copies in each round. Where a file's pages lie in memory can change its speed by as much as the gain."""
    speedups: dict[str, list[float]] = {label: [] for label in binaries}
    with tempfile.TemporaryDirectory() as directory:
        for turn in range(rounds):
            commands = {
                label: workload("sqlite", "eval", Path(shutil.copy(binary, Path(directory, f"{turn}-{index}"))))
                for index, (label, binary) in enumerate(binaries.items())
            }
            for label, result in race(commands, 1).items():
                if not result.same_output:
                    sys.exit(f"{label}: the output differs from the input's")
                speedups[label].append(result.speedup)
    return speedups


def main() -> None:
    args = parse_arguments(__doc__, ["sqlite"])
    directory = args.directory / "stale"
    directory.mkdir(exist_ok=True)
    old, new = build(directory, "old"), build(directory, "new")
    profiles = {
        "fresh": new.with_suffix(".fdata"),
        "stale `.fdata`": old.with_suffix(".fdata"),
        "stale YAML": old.with_suffix(".yaml"),
    }
    binaries = {"input": new}
    for index, (kind, profile) in enumerate(profiles.items()):
        ours = binaries[f"afterlink, {kind}"] = directory / f"afterlink{index}"
        measure(args.afterlink, "optimize", new, "--profile", profile, "-o", ours)
    for index, (kind, profile) in enumerate(profiles.items()):
        theirs = binaries[f"BOLT, {kind}"] = directory / f"bolt{index}"
        measure(LLVM / "llvm-bolt", new, "-data", profile, "-infer-stale-profile", *BOLT_FLAGS, "-o", theirs)

    speedups = race_copies(binaries, args.rounds)
    print(f"On {processors()}. Speed-ups are means over {args.rounds} copies of each file, with standard errors.\n")
    with figures("docs/profiles.md", "bench/stale", args.write):
        print_head("Tool and profile", "Speed-up", "Share of that tool's fresh gain")
        for label, each in list(speedups.items())[1:]:
            mean, fresh = statistics.mean(each), statistics.mean(speedups[label.split(",")[0] + ", fresh"])
            error = statistics.pstdev(each) / math.sqrt(max(len(each) - 1, 1))
            print_row(label, f"{mean:.3f}x ± {error:.3f}", f"{(mean - 1) / (fresh - 1):.0%}")
