"""Run other people's programs and test suites on rewritten files, and compare each result with the input's.

Each suite runs three times: on the input, with all files tuned, and with all files in random order. The
rewritten files, glibc and its loader among them, appear at the originals' paths in a private mount namespace.
A private network namespace holds only a loopback interface. Nothing outside the work directory changes.

This needs Debian 12, and installs missing packages with apt. The exit status is 1 if any result differs.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.markdown import figures, print_table
from harness.options import refuse_partial_write
from harness.project import REPOSITORY, digest, install_packages, note
from harness.safety.isolation import in_namespaces, snapshot, work_parser

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
GLIBC = [LIBRARIES / "libc.so.6", LIBRARIES / "ld-linux-x86-64.so.2"]
OPENSSL = [LIBRARIES / "libcrypto.so.3", LIBRARIES / "libssl.so.3"]
GO = Path("/usr/lib/go-1.19")
VARIANTS = ["tuned", "shuffled"]
NOBODY = 65534

Results = dict[str, str]


@dataclass(frozen=True)
class Suite:
    """A script in `workloads`, which takes `train` or `test` and prints a line `CHECK<tab>RESULT` per check."""

    name: str
    packages: list[str]
    # The files that its training run tunes.
    trains: list[Path]
    # Files that other suites train, and that it runs on too.
    borrows: list[Path]
    # Whether it runs as the caller even if that is root, to read the caller's own files.
    as_caller: bool = False

    @property
    def files(self) -> list[Path]:
        """All files that are replaced while it runs."""
        return self.trains + self.borrows


def all_suites(afterlink: Path) -> list[Suite]:
    """Every suite."""
    cargo = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()) / "bin/cargo"
    return [
        Suite("python", ["libpython3.11-testsuite"], [Path("/usr/bin/python3.11"), *GLIBC], OPENSSL),
        Suite("openssl", ["openssl"], OPENSSL, GLIBC),
        Suite("postgres", ["postgresql-15"], [Path("/usr/lib/postgresql/15/bin/postgres")], OPENSSL + GLIBC),
        Suite("rust", [], [afterlink.with_name("afterlink-subject"), cargo], GLIBC, as_caller=True),
        Suite("node", ["nodejs", "node-typescript"], [Path("/usr/bin/node")], GLIBC),
        Suite("go", ["golang-1.19-go"], [afterlink.with_name("gofmt")], GLIBC),
    ]


@dataclass(frozen=True)
class Bench:
    """Rewrites files and runs suites, keeping whatever a later run can use again."""

    afterlink: Path
    suites: list[Suite]
    # Settings for the workloads, as environment variables.
    settings: dict[str, str]

    def isolated(self, suite: Suite, command: list[str], binds: dict[Path, Path], scratch: Path) -> str:
        """Run a command in `scratch` and in new namespaces, with `binds` mounted, and return its output."""
        user = NOBODY if os.geteuid() == 0 and not suite.as_caller else None
        if user is not None:
            os.chown(scratch, user, user)
        environment = {"PATH": "/usr/bin:/usr/sbin", "LC_ALL": "C.UTF-8", "TMPDIR": str(scratch), **self.settings}
        environment["HOME"] = str(Path.home() if suite.as_caller else scratch)
        with (self.afterlink.parent / f"{suite.name}.log").open("a") as log:
            words = in_namespaces(command, binds, user)
            ended = subprocess.run(
                words, cwd=scratch, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log,
                text=True, check=False,
            )  # fmt: skip
        if ended.returncode != 0:
            sys.exit(f"{shlex.join(command)} failed with status {ended.returncode}; see {log.name}")
        return ended.stdout

    def workload(self, suite: Suite, mode: str) -> list[str]:
        """The command that trains or tests."""
        return [str(self.afterlink.with_name("workloads") / suite.name), mode, *map(str, suite.trains)]

    def rewritten(self, file: Path, variant: str) -> tuple[Path, Any]:
        """The rewritten copy of a file, and afterlink's report on it."""
        copy = self.afterlink.with_name(f"{file.name}.{variant}")
        report = copy.with_name(f"{copy.name}.json")
        if not report.exists():
            note(f"rewriting {file}: {variant}")
            suite = next(suite for suite in self.suites if file in suite.trains)
            command = [
                str(self.afterlink),
                "tune" if variant == "tuned" else "stress",
                str(file),
                "--json",
                "-o",
                "out",
            ]
            command += ["--", *self.workload(suite, "train")] if variant == "tuned" else []
            with tempfile.TemporaryDirectory(dir=self.afterlink.parent) as scratch:
                text = self.isolated(suite, command, {}, Path(scratch))
                shutil.move(Path(scratch) / "out", copy)
            report.write_text(text)
        return copy, json.loads(report.read_text())

    def results(self, suite: Suite, variant: str) -> Results:
        """The result of each check of a suite, on the input or on one variant."""
        binds = {} if variant == "input" else {file: self.rewritten(file, variant)[0] for file in suite.files}
        scripts = sorted(self.afterlink.with_name("workloads").glob(f"{suite.name}*"))
        key = digest(*scripts, *(binds.values() or suite.files), salt=json.dumps(self.settings))
        saved = self.afterlink.parent.with_name(f"{suite.name}.{variant}.{key}.tsv")
        if not saved.exists():
            note(f"running {suite.name}: {variant}")
            # Socket paths must be short, and every variant must see a path of the same length.
            with tempfile.TemporaryDirectory() as scratch:
                text = self.isolated(suite, self.workload(suite, "test"), binds, Path(scratch))
                require_mapped((Path(scratch) / "maps").read_text(), binds)
            saved.write_text(text)
        results: Results = {}
        for check, result in (line.split("\t", 1) for line in saved.read_text().splitlines()):
            # CPython runs some tests twice under one name.
            while check in results:
                check += " again"
            results[check] = result
        return results


def prepare_subjects(afterlink: Path) -> None:
    """Make the programs that no package holds: a second afterlink, and a gofmt with C code beside its Go code."""
    shutil.copy(afterlink, afterlink.with_name("afterlink-subject"))
    addition, overlay = afterlink.with_name("cgo.go"), afterlink.with_name("overlay.json")
    addition.write_text('package main\n\nimport _ "runtime/cgo"\n')
    overlay.write_text(json.dumps({"Replace": {str(GO / "src/cmd/gofmt/cgo.go"): str(addition)}}))
    build = [GO / "bin/go", "build", f"-overlay={overlay}", "-ldflags=-linkmode=external", "-o", "gofmt", "cmd/gofmt"]
    # The index of the standard packages would hide the added file.
    environment = {
        "PATH": "/usr/bin",
        "GOCACHE": str(afterlink.parent.with_name("go-cache")),
        "GOPROXY": "off",
        "GODEBUG": "goindex=0",
    }
    subprocess.run([*map(str, build)], cwd=afterlink.parent, env=environment, check=True)


def require_mapped(maps: str, binds: dict[Path, Path]) -> None:
    """Stop unless the workload's copies of /proc/PID/maps show each rewritten file."""
    mapped = {(int(fields[4]), Path(fields[5])) for fields in map(str.split, maps.splitlines()) if len(fields) > 5}
    for original, copy in binds.items():
        if (copy.stat().st_ino, original.resolve()) not in mapped:
            sys.exit(f"the workload did not load {copy} in place of {original}")


def print_files(bench: Bench, files: list[Path]) -> int:
    """Print what became of each file, and return how many copies of functions the checker refused."""
    rows, rejections = [], 0
    for file in files:
        tuned, shuffled = (bench.rewritten(file, variant)[1] for variant in VARIANTS)
        pins = {reason: tally["bytes"] for reason, tally in shuffled["left_alone_by_reason"].items()}
        pinned = f"{sum(pins.values()) / shuffled['code_bytes']:.1%}, most as `{max(pins, key=pins.__getitem__)}`"
        rows.append([f"`{file.name}`", tuned["functions_moved"], shuffled["functions_moved"], pinned])
        rejections += tuned["checker_rejections"] + shuffled["checker_rejections"]
    print_table(["File", "Functions tuned", "Functions shuffled", "Code pinned"], rows)
    print(f"The checker refused {rejections} functions.\n")
    return rejections


def print_comparison(bench: Bench, suites: list[Suite]) -> int:
    """Print how each suite fared, and return the number of results that differ from the input's."""
    rows, differences = [], []
    for suite in suites:
        expected = bench.results(suite, "input")
        fates = list(expected.values())
        row: list[object] = [suite.name, len(expected), fates.count("skipped"), fates.count("failed")]
        for variant in VARIANTS:
            found = bench.results(suite, variant)
            checks = sorted(check for check in expected | found if expected.get(check) != found.get(check))
            differences += [f"- {variant} {check}: {found.get(check)}, not {expected.get(check)}" for check in checks]
            row.append(len(checks))
        rows.append(row)
    print_table(
        ["Suite", "Checks", "Skipped by input", "Failed by input", *[f"Differ when {v}" for v in VARIANTS]], rows
    )
    print("\n".join(differences))
    return len(differences)


def main() -> int:
    """Run the suites that the command line names."""
    parser = work_parser(__doc__, Path(tempfile.gettempdir()) / f"afterlink-suites-{os.geteuid()}", writes=True)
    parser.add_argument("names", nargs="*", metavar="SUITE", help="a script in safety/workloads (default: all)")
    parser.add_argument("--slow", action="store_true", help="also run CPython's slowest test modules")
    parser.add_argument("--modules", default="", metavar="'A B'", help="run only these of CPython's test modules")
    options = parser.parse_args()
    refuse_partial_write(parser, options, "names", "slow", "modules")

    # The unprivileged user must be able to read all this, wherever the repository is.
    os.umask(0o022)
    afterlink = snapshot(options)
    if options.work.stat().st_uid != os.geteuid():
        parser.error(f"{options.work} belongs to another user; choose another with --work")
    shutil.copytree(REPOSITORY / "safety/workloads", afterlink.with_name("workloads"), dirs_exist_ok=True)
    settings = {"REPOSITORY": str(REPOSITORY), "SLOW": "1" if options.slow else "", "MODULES": options.modules}
    bench = Bench(afterlink, all_suites(afterlink), settings)
    chosen = [suite for suite in bench.suites if suite.name in options.names or not options.names]
    if len(chosen) < len(set(options.names)):
        parser.error(f"choose suites from {', '.join(suite.name for suite in bench.suites)}")
    packages = [package for suite in bench.suites for package in suite.packages]
    install_packages("iproute2", *packages)
    prepare_subjects(afterlink)

    with figures("docs/safety.md", "safety/suites", options.write):
        rejections = print_files(bench, list(dict.fromkeys(file for suite in chosen for file in suite.files)))
        differences = print_comparison(bench, chosen)
    return 1 if differences + rejections else 0
