"""Measure how well profiles from elsewhere do, and print the results as Markdown.

  fdata     clang optimized by BOLT's exact profile
  edit      clang, relinked after a small edit, optimized by the profile from before
  version   libLLVM 22 optimized by the profile of libLLVM 19
  merge     ten of clang's .fdata files beside merge-fdata, and the memory for many stored profiles

`fdata` and `merge` need BOLT to instrument clang, which takes 16 GB. Run nothing else meanwhile.
"""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.bench.race import race
from harness.bench.tools import (
    BENCH,
    LLVM,
    build_workloads,
    measure,
    parse_arguments,
    print_method,
    train_bolt,
    workload,
)
from harness.markdown import figures, print_head, print_row
from harness.project import REPOSITORY, Command, install_packages, run

LIBLLVM_19 = Path("/usr/lib/x86_64-linux-gnu/libLLVM.so.19.1")
# A new function ahead of `main`, and a call of it that never runs.
EDIT = r"""extern "C" int puts(const char *);
__attribute__((noinline)) static void greet(char **names) { while (*names) puts(*names++); }
\g<0>
if (argc > 1000) greet(argv);"""


@dataclass(frozen=True)
class Benchmark:
    """Keeps its files in `directory`, where a later run finds the profiles again."""

    afterlink: Path
    directory: Path
    rounds: int

    def train(self, binary: Path, profile: Path, *command: str | Path) -> Path:
        """Keep the exact profile of `command`, in which `{}` is `binary`."""
        if not profile.exists():
            measure(self.afterlink, "tune", binary, "-o", f"{profile}.fast", "--save-profile", profile, "--", *command)
        return profile

    def exact_profile(self, name: str, binary: Path) -> Path:
        return self.train(binary, Path(f"{binary}.profile"), *workload(name, "train", Path("{}")))

    def clang_profile(self) -> Path:
        build_workloads(self.directory, "clang")
        return self.exact_profile("clang", self.directory / "clang.bare")

    def clang_fdata(self) -> Path:
        build_workloads(self.directory, "clang")
        profile = self.directory / "clang.fdata"
        if not profile.exists():
            train_bolt(self.directory, "clang")
        return profile

    def compare(self, name: str, binary: Path, profile: Path) -> list[str]:
        """Set `profile` against the exact profile of `binary`, which runs the workload `name`."""
        exact, carried = self.exact_profile(name, binary), Path(f"{binary}.carried")
        converted = run(self.afterlink, "profile", "convert", profile, "--binary", binary, "-o", carried, "--json")
        difference = run(self.afterlink, "profile", "diff", carried, exact, "--json")
        run(self.afterlink, "optimize", binary, "--profile", carried, "-o", f"{carried}.fast")
        binaries = {"input": binary, "exact": Path(f"{exact}.fast"), "other": Path(f"{carried}.fast")}
        results = race({label: workload(name, "eval", path) for label, path in binaries.items()}, self.rounds)
        if not all(result.same_output for result in results.values()):
            sys.exit(f"optimized, {binary} printed something else than before")
        share = (results["other"].speedup - 1) / (results["exact"].speedup - 1)
        matched, overlap = json.loads(converted)["profile_matched"], json.loads(difference)["overlap"]
        return [f"{matched:.2%}", f"{overlap:.1%}", str(results["other"]), str(results["exact"]), f"{share:.0%}"]

    def fdata(self) -> None:
        cells = self.compare("clang", self.directory / "clang", self.clang_fdata())
        print_row("BOLT's instrumented `.fdata`", "clang, with symbols", *cells)

    def edit(self) -> None:
        profile, edited = self.clang_profile(), self.directory / "edited"
        for folder in ("bench/src", ".ci"):
            shutil.copytree(REPOSITORY / folder, edited / folder, dirs_exist_ok=True)
        build = shutil.copy(BENCH / "build", edited / "bench")
        source = edited / "bench/src/clang_main.cpp"
        text, edits = re.subn(r"^int main\(.*", EDIT, source.read_text(), flags=re.MULTILINE)
        if edits != 1:
            sys.exit(f"{source} has no line that starts `main`")
        source.write_text(text)
        subprocess.run([build, edited, "clang"], stdout=sys.stderr, check=True)
        cells = self.compare("clang", edited / "clang.bare", profile)
        print_row("clang's, before a small edit", "clang relinked, stripped", *cells)

    def version(self) -> None:
        install_packages("clang-19", "libllvm19")
        build_workloads(self.directory, "libllvm")
        compiler = ["clang++-19", "-w", "-O2", "-std=c++20", "-c", str(BENCH / "inputs/train.cpp"), "-o", "-"]
        profile = self.train(LIBLLVM_19, self.directory / "libllvm19.profile", "env", "LD_PRELOAD={}", *compiler)
        cells = self.compare("libllvm", self.directory / "libllvm.bare", profile)
        print_row("libLLVM 19's, under clang-19", "libLLVM 22, which names only its exports", *cells)

    def merge(self) -> None:
        def print_cost(label: str, *command: str | Path) -> None:
            cost, _ = measure(*command, "-o", self.directory / "merged")
            print_row(label, f"{cost.seconds:.2f} s", f"{cost.cpu_seconds:.2f} s", f"{cost.kilobytes / 1024:,.0f} MB")

        fdata, stored = self.clang_fdata(), self.clang_profile()
        ours: Command = [self.afterlink, "profile", "merge"]
        print_head("Merging", "Wall clock", "CPU", "Memory")
        label = f"Ten copies of clang's `.fdata`, {fdata.stat().st_size / 1e6:.0f} MB each, by `merge-fdata`"
        print_cost(label, LLVM / "merge-fdata", *[fdata] * 10)
        print_cost("The same by afterlink", *ours, *[fdata] * 10)
        print_cost("10 of clang's stored profiles", *ours, *[stored] * 10)
        print_cost("100 of them", *ours, *[stored] * 100)


CARRIED = {"fdata": Benchmark.fdata, "edit": Benchmark.edit, "version": Benchmark.version}


def main() -> None:
    args = parse_arguments(__doc__, [*CARRIED, "merge"])
    benchmark = Benchmark(args.afterlink, args.directory, args.rounds)
    if carried := [name for name in args.workloads if name in CARRIED]:
        print_method(args.rounds)
        with figures("docs/profiles.md", "bench/profiles carried", args.write):
            fit = "Matched", "Overlap with the exact profile"
            print_head("Profile", "Applied to", *fit, "Speed-up", "With the exact profile", "Share of the gain")
            for name in carried:
                CARRIED[name](benchmark)
        print()
    if "merge" in args.workloads:
        with figures("docs/profiles.md", "bench/profiles merge", args.write):
            benchmark.merge()
