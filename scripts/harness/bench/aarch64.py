"""Count what SQLite and Lua execute on AArch64, under QEMU, after afterlink and after BOLT, and print it as Markdown.

Both tools get the same profile. Other work on the machine does not disturb the counts. It takes about five minutes.
"""

import argparse
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.bench.tools import BENCH, BOLT_FLAGS, LLVM, parse_arguments
from harness.markdown import figures, print_head, print_row
from harness.project import Command, install_packages, run

# For each workload: its library, and the suffix of its inputs.
WORKLOADS = {"sqlite": ("libsqlite3.a", "sql"), "lua": ("liblua5.4.a", "lua")}
QEMU: Command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]


def unpack_libraries(directory: Path) -> Path:
    """Debian's static libraries for arm64, fetched with a package database of their own."""
    root = directory / "root"
    if not root.exists():
        (directory / "lists/partial").mkdir(parents=True, exist_ok=True)
        settings = ["APT::Architectures::=arm64", f"Dir::State::Lists={directory}/lists", f"Dir::Cache={directory}"]
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in settings)]
        run(*apt, "update")
        run(*apt, "download", "libsqlite3-dev:arm64", "liblua5.4-dev:arm64", directory=directory)
        for package in directory.glob("*.deb"):
            run("dpkg", "-x", package, root)
    return root


def build(args: argparse.Namespace, directory: Path, name: str) -> dict[str, Path]:
    """The input and both tools' outputs."""
    root, (library, suffix) = unpack_libraries(directory), WORKLOADS[name]
    linked, bare, counting, live, fdata, ours, theirs = (
        directory / f"{name}.{kind}" for kind in ("linked", "bare", "counting", "live", "fdata", "fast", "bolt")
    )
    includes = [f"-I{root}/usr/include{folder}" for folder in ("", "/lua5.4", "/aarch64-linux-gnu")]
    inputs = [BENCH / f"src/{name}_main.c", root / "usr/lib/aarch64-linux-gnu" / library]
    run("aarch64-linux-gnu-gcc", "-O2", *includes, *inputs, "-lm", "-Wl,--build-id,--emit-relocs", "-o", linked)
    run("aarch64-linux-gnu-strip", linked, "-o", bare)
    if not live.exists():
        run(args.afterlink, "instrument", bare, "-o", counting, "--profile", live)
        run(*QEMU, counting, BENCH / f"inputs/train.{suffix}")
    run(args.afterlink, "optimize", bare, "--profile", live, "-o", ours)
    run(args.afterlink, "profile", "convert", live, "--binary", linked, "-o", fdata)
    run(LLVM / "llvm-bolt", linked, "-data", fdata, "-o", theirs, *BOLT_FLAGS)
    return {"input": bare, "BOLT": theirs, "afterlink": ours}


def count(plugin: Path, name: str, binary: Path) -> tuple[list[int], str]:
    """The counts of a run on the `eval` input, and what it printed."""
    command: Command = [*QEMU, "-plugin", plugin, binary, BENCH / f"inputs/eval.{WORKLOADS[name][1]}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return [int(number) for number in done.stderr.split()], done.stdout


def main() -> None:
    args = parse_arguments(__doc__, list(WORKLOADS))
    install_packages("bolt-22", "gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross", "qemu-user")
    directory = args.directory / "aarch64"
    directory.mkdir(exist_ok=True)
    plugin = directory / "counts.so"
    run("gcc", "-O2", "-shared", "-fPIC", BENCH / "src/qemu_counts.c", "-o", plugin)
    with figures("docs/aarch64.md", "bench/aarch64", args.write), ThreadPoolExecutor() as pool:
        print_head("Workload", "Instructions", "Taken branches", "Hot cache lines", align_right=True)
        for name in args.workloads:
            runs = {label: pool.submit(count, plugin, name, path) for label, path in build(args, directory, name).items()}
            for label, result in runs.items():
                counts, output = result.result()
                if output != runs["input"].result()[1]:
                    sys.exit(f"after {label}, {name} printed something else than before")
                print_row(f"{name}, {label}", *counts)
