"""Measures `optimize` on programs with full debug information, beside BOLT's -update-debug-sections.

`rust` is afterlink's own release build, and `python` is Debian's debug build of CPython, relinked for BOLT.
"""

import os
import subprocess
from pathlib import Path

from harness.bench.tools import (
    BOLT_FLAGS,
    COST_RUNS,
    LLVM,
    build_workloads,
    measure,
    median_cost,
    parse_arguments,
    workload,
)
from harness.markdown import figures, print_head, print_row
from harness.project import REPOSITORY, Command, install_packages


def build_rust(binary: Path) -> None:
    target = binary.with_suffix(".target")
    settings = {"CARGO_PROFILE_RELEASE_DEBUG": "2", "CARGO_PROFILE_RELEASE_LTO": "false"}
    cargo = ["cargo", "rustc", "--release", "-p", "afterlink", "--bin", "afterlink", "--target-dir", str(target)]
    cargo += ["--", "-Clink-arg=-Wl,--emit-relocs"]
    subprocess.run(cargo, cwd=REPOSITORY, env=os.environ | settings, check=True)
    (target / "release/afterlink").replace(binary)


def build_python(binary: Path) -> None:
    install_packages("libpython3.11-dbg")
    parts = Path("/usr/lib/python3.11/config-3.11d-x86_64-linux-gnu")
    library: Command = ["-Wl,-E,--whole-archive", parts / "libpython3.11d.a", "-Wl,--no-whole-archive"]
    measure("gcc", "-no-pie", parts / "python.o", *library, "-lexpat", "-lz", "-lm", "-Wl,--emit-relocs", "-o", binary)


def train(name: str, binary: Path) -> None:
    if name == "python":
        measure(*workload("python", "train", binary))
    else:
        subject = binary.with_name("sqlite.bare")
        command = workload("sqlite", "train", subject)
        measure(binary, "tune", subject, "-o", binary.with_name("trained"), "--", *command)


def megabytes(file: Path) -> str:
    return f"{file.stat().st_size / 2**20:,.0f} MB"


def main() -> None:
    args = parse_arguments(__doc__, ["rust", "python"])
    build_workloads(args.directory, "sqlite")
    with figures("docs/debugging.md", "bench/debug", args.write):
        print_head("Program", "Input", "afterlink", "Output", "BOLT", "Output", "Times faster", "Share of the memory")
        for name in args.workloads:
            binary = args.directory / f"{name}-with-dwarf"
            kinds = ("counting", "live", "fast", "bolt-instrumented", "fdata", "bolt")
            counting, live, fast, instrumented, fdata, bolted = (binary.with_suffix(f".{kind}") for kind in kinds)
            if not binary.exists():
                (build_rust if name == "rust" else build_python)(binary)
            live.unlink(missing_ok=True)
            measure(args.afterlink, "instrument", binary, "--strip-debug", "-o", counting, "--profile", live)
            train(name, counting)
            bolt = LLVM / "llvm-bolt"
            if not (args.reuse_bolt and fdata.exists()):
                measure(bolt, binary, "-instrument", f"-instrumentation-file={fdata}", "-o", instrumented)
                train(name, instrumented)
            ours = median_cost(COST_RUNS, args.afterlink, "optimize", binary, "--profile", live, "-o", fast)
            flags = [*BOLT_FLAGS, "-update-debug-sections"]
            theirs = median_cost(COST_RUNS, bolt, binary, "-data", fdata, "-o", bolted, *flags)
            ratios = f"{theirs.seconds / ours.seconds:.1f}", f"{ours.kilobytes / theirs.kilobytes:.0%}"
            print_row(name, megabytes(binary), ours, megabytes(fast), theirs, megabytes(bolted), *ratios)
