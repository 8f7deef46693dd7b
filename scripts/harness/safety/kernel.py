"""Run each kind of output under Debian 12's own kernel, in qemu, and print the results as Markdown.

Kernels differ in how they load a file, so an output that works on the build machine may still fail on an older one.
The machine has no network and no disk. This needs Debian 12 with binutils, cpio, elfutils, gcc, llvm-22, musl-tools
and qemu-system-x86. It downloads the kernel with apt, and installs nothing. The exit status is 1 if any run fails.
"""

import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.markdown import print_table
from harness.project import REPOSITORY, TARGET, note, run
from harness.safety.isolation import snapshot, work_parser

SOURCE = REPOSITORY / "safety/workloads/kernel.c"
INIT = REPOSITORY / "safety/workloads/kernel-init.c"
OPENER = REPOSITORY / "crates/afterlink/tests/programs/support/loader.c"
GLIBC_LOADER = Path("/lib64/ld-linux-x86-64.so.2")
GLIBC = Path("/lib/x86_64-linux-gnu/libc.so.6")
MUSL = Path("/lib/ld-musl-x86_64.so.1")
TOOLS = ["cpio", "eu-strip", "gcc", "llvm-strip-22", "musl-gcc", "qemu-system-x86_64", "strip"]
STRIPS = ["strip", "llvm-strip-22", "eu-strip"]
VERSIONS = ["input", "tuned", "instrumented", "stressed"]
BOOT_SECONDS = 1200


@dataclass(frozen=True)
class Kind:
    """A file to rewrite: one that is installed, or what a compiler makes of the workload."""

    name: str
    origin: Path | str
    # These run in the machine, where /subject is the file. The last also trains it, outside.
    commands: tuple[str, ...] = ("/subject",)
    payload: bytes = b""
    strips: tuple[str, ...] = tuple(STRIPS)


# llvm-strip refuses Debian's static executables themselves.
STATIC_STRIPS = ("strip", "eu-strip")
GLIBC_COMMANDS = ("/uses-glibc", "/subject /plain-glibc")
MUSL_COMMANDS = ("/uses-musl", "/subject /plain-musl")
KINDS = [
    Kind("PIE", "gcc"),
    Kind("fixed", "gcc -fno-pie -no-pie"),
    Kind("static", "gcc -static", strips=STATIC_STRIPS),
    Kind("static PIE", "gcc -static-pie"),
    Kind("library", "gcc -fPIC -shared -DLIBRARY", ("/opener /subject",)),
    Kind("glibc's loader", GLIBC_LOADER, GLIBC_COMMANDS),
    Kind("musl", MUSL, MUSL_COMMANDS),
    Kind("musl, with a payload", MUSL, MUSL_COMMANDS, payload=b"payload", strips=()),
    Kind("PIE, headers in a new segment", "gcc -DNOTE"),
    Kind("PIE, headers in a split segment", "gcc -DNOTE -DEXPORTS -rdynamic"),
    Kind("fixed, headers in a split segment", "gcc -fno-pie -no-pie -DNOTE -DEXPORTS -rdynamic"),
    Kind("static, with a payload", "gcc -static", payload=b"payload", strips=()),
]


@dataclass(frozen=True)
class Job:
    """One command of a kind, on one file."""

    kind: Kind
    version: str
    file: Path
    command: str


def download_kernel(work: Path) -> Path:
    """Unpack the kernel of Debian's cloud images into `work`, unless it is there."""
    if not any(work.glob("boot/vmlinuz-*")):
        package = re.findall(r"Depends: (\S+)", run("apt-cache", "depends", "linux-image-cloud-amd64"))[0]
        run("apt-get", "download", package, directory=work)
        for archive in work.glob("*.deb"):
            run("sh", "-c", 'dpkg-deb --fsys-tarfile "$0" | tar -x ./boot', archive, directory=work)
            archive.unlink()
    return max(work.glob("boot/vmlinuz-*"))


def furnish(root: Path) -> None:
    """Put into `root` all that the machine needs besides the files under test."""
    (root / "proc").mkdir(parents=True)
    for file in [GLIBC_LOADER, GLIBC]:
        copy = root / file.relative_to("/")
        copy.parent.mkdir(parents=True)
        shutil.copy(file, copy)
    run("gcc", "-O2", "-static", INIT, "-o", root / "init")
    run("gcc", "-O2", OPENER, "-o", root / "opener")
    for library, compiler in [("glibc", "gcc"), ("musl", "musl-gcc")]:
        # Where the loader is the command, the kernel's account of the program headers is of the loader.
        run(compiler, "-O2", "-DLIBRARY", SOURCE, "-o", root / f"plain-{library}")
        run(compiler, "-O2", SOURCE, "-Wl,--dynamic-linker=/subject", "-o", root / f"uses-{library}")


def prepare(afterlink: Path, root: Path, kind: Kind) -> list[Job]:
    """Make every version of a kind of file, stripped in each way and not."""
    directory = root / re.sub(r"\W+", "-", kind.name)
    directory.mkdir()
    original = directory / "input"
    if isinstance(kind.origin, Path):
        shutil.copy(kind.origin, original)
    else:
        run(*kind.origin.split(), "-O2", SOURCE, "-o", original)
    with original.open("ab") as file:
        file.write(kind.payload)

    training = ["{}" if word == "/subject" else f"{root}{word}" for word in kind.commands[-1].split()]
    run(afterlink, "tune", original, "-o", directory / "tuned", "--", *training)
    run(afterlink, "instrument", original, "-o", directory / "instrumented", "--profile", directory / "counts")
    run(afterlink, "stress", original, "-o", directory / "stressed")
    # An instrumented file counts into the same path in the machine.
    (root / directory.relative_to("/")).mkdir(parents=True)

    jobs = []
    for version in VERSIONS:
        files = [directory / version]
        for strip in kind.strips if version != "input" else ():
            files.append(directory / f"{version}.{strip}")
            shutil.copy(files[0], files[-1])
            run(strip, files[-1])
        jobs += [Job(kind, version, file, command) for file in files for command in kind.commands]
    return jobs


def boot(kernel: Path, root: Path, jobs: list[Job]) -> str:
    """Run the jobs with `root` as the machine's files, and return what its console showed."""
    (root / "jobs").write_text("".join(f"/{job.file.relative_to(root)} {job.command}\n" for job in jobs))
    archive = root.with_suffix(".cpio")
    run("sh", "-c", 'find . | cpio --create --format=newc --quiet >"$0"', archive, directory=root)
    machine = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"]
    machine += ["-accel", "tcg", "-cpu", "max", "-m", "1024", "-kernel", str(kernel), "-initrd", str(archive)]
    return run("timeout", "--foreground", str(BOOT_SECONDS), *machine, "-append", "console=ttyS0 loglevel=1 panic=-1")


def main() -> int:
    parser = work_parser(__doc__, TARGET / "safety/kernel", writes=False)
    parser.add_argument("--kernel", type=Path, help="another kernel image to boot")
    options = parser.parse_args()
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(f"install these first: {', '.join(missing)}")
    afterlink = snapshot(options)
    kernel = options.kernel or download_kernel(options.work.resolve())
    root = afterlink.parent / "root"
    shutil.rmtree(root, ignore_errors=True)
    furnish(root)
    jobs = []
    for kind in KINDS:
        note(f"rewriting: {kind.name}")
        jobs += prepare(afterlink, root, kind)

    note(f"booting {kernel.name}")
    console = boot(kernel, root, jobs)
    log = afterlink.parent / "console"
    log.write_text(console)
    release = re.search(r"^release (\S+)", console, re.MULTILINE)
    if not release:
        sys.exit(f"the machine did not start; see {log}")
    statuses = {int(job): int(status) for job, status in re.findall(r"^job (\d+) status (\d+)", console, re.MULTILINE)}
    failed = []
    for number, job in enumerate(jobs):
        if statuses.get(number) != 0:
            failed.append(job)
            ending = os.waitstatus_to_exitcode(statuses[number]) if number in statuses else "none"
            note(f"{job.file}: `{job.command}` ended with status {ending}")

    def cell(kind: Kind, version: str) -> str:
        runs = [job for job in jobs if job.kind == kind and job.version == version]
        return f"{sum(job not in failed for job in runs)} of {len(runs)}"

    print(f"Runs that pass on Linux {release[1]}:\n")
    print_table(["File", *VERSIONS], ([kind.name, *(cell(kind, it) for it in VERSIONS)] for kind in KINDS))
    return int(bool(failed))
