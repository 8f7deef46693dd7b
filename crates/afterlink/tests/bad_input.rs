//! Damaged, oversized and self-contradicting files get a result or a refusal: never a panic, and never much
//! time or memory.

#[path = "../../../fuzz/src/perf_data.rs"]
mod perf_data;
#[path = "../../../fuzz/src/subject.rs"]
mod subject;
#[path = "../../../fuzz/src/targets.rs"]
mod targets;

use std::fs;
use std::ops::Range;
use std::panic::catch_unwind;
use std::process::Command;

use afterlink_elf::Binary;
use fastrand::Rng;
use rayon::prelude::*;

const MUTANTS: u64 = 600;
const EXTREMES: [u64; 8] = [0, 1, 0x7f, 0xffff, 0x7fff_ffff, 0x8000_0000, i64::MAX as u64, u64::MAX];

/// Headers and sections, so that a small table is hit as often as a large one.
fn parts(seed: &[u8]) -> Vec<Range<usize>> {
    let Ok(binary) = Binary::parse(seed) else { return vec![0..seed.len(), 0..seed.len().min(512)] };
    let mut parts = Vec::from_iter(std::iter::once(0..64));
    let tables = [64..64 + 56 * binary.segments.len(), seed.len() - 64 * binary.sections.len()..seed.len()];
    parts.extend(std::iter::repeat_n(tables, 5).flatten());
    for section in binary.sections.iter().filter(|section| !section.data.is_empty()) {
        let start = section.header.sh_offset as usize;
        parts.extend(vec![start..start + section.data.len(); 1 + section.data.len().min(1024) / 256]);
    }
    parts
}

fn mutate(seed: &[u8], parts: &[Range<usize>], random: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.usize(1..=3) {
        let width = 1 << random.usize(0..4);
        let mut place = || random.usize(parts[random.clone().usize(..parts.len())].clone()) / width * width;
        let (at, other) = (place(), place());
        let word = |at: usize| seed[at..].iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let value = match random.u8(0..5) {
            0 => EXTREMES[random.usize(..EXTREMES.len())],
            1 => word(at) ^ 1 << random.usize(..8 * width),
            2 => word(at).wrapping_add_signed(random.i64(-16..=16)),
            3 => word(other),
            _ => random.u64(..),
        };
        bytes[at..].iter_mut().zip(&value.to_le_bytes()[..width]).for_each(|(byte, new)| *byte = *new);
    }
    if random.u8(0..16) == 0 {
        bytes.truncate(random.usize(..seed.len()));
    }
    bytes
}

#[test]
fn mutants_cause_no_panic() {
    let count = std::env::var("MUTANTS").map_or(MUTANTS, |count| count.parse().unwrap());
    for target in targets::TARGETS {
        let seeds = (target.seeds)();
        assert!(seeds.iter().all(|seed| (target.run)(seed).is_some()), "{}: a seed is refused", target.name);
        let parts: Vec<_> = seeds.iter().map(|seed| parts(seed)).collect();
        let accepts = |&number: &u64| {
            let which = number as usize % seeds.len();
            let mutant = mutate(&seeds[which], &parts[which], &mut Rng::with_seed(number));
            let outcome = catch_unwind(|| (target.run)(&mutant)).unwrap_or_else(|_| {
                let path = format!("{}/{}-{number}", env!("CARGO_TARGET_TMPDIR"), target.name);
                fs::write(&path, &mutant).unwrap();
                panic!("{path} causes a panic")
            });
            outcome.is_some()
        };
        let accepted = (0..count).into_par_iter().filter(accepts).count() as u64;
        assert!(0 < accepted && accepted < count, "{}: {accepted} of {count} accepted", target.name);
    }
}

/// Makes the file `input` with `script`, then rewrites it with 2 GB of memory and 10 s of processor time.
/// What each command prints must hold `expected`.
#[track_caller]
fn under_cap(script: &str, expected: &str) {
    let directory = tempfile::tempdir().unwrap();
    let shell = |script: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-euc", script, env!("CARGO_BIN_EXE_afterlink")]).current_dir(&directory);
        let output = shell.env("RAYON_NUM_THREADS", "2").output().unwrap();
        (output.status, String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
    };
    fs::write(directory.path().join("subject"), &subject::BUILDS[0]).unwrap();
    let (status, text) = shell(script);
    assert!(status.success(), "{text}");
    for command in ["stress", "instrument --profile live"] {
        let (status, text) = shell(&format!("ulimit -v 2000000 -t 10; \"$0\" {command} input -o out --json"));
        assert!(matches!(status.code(), Some(0 | 1)), "{command}: {status}\n{text}");
        assert!(text.contains(expected) && !text.contains("bug in afterlink"), "{command}: {text}");
    }
}

/// A script that links `assembly`, in which `function BODY` makes a function, with one that can move.
fn link(assembly: &str, flags: &str) -> String {
    format!(
        "cc -nostdlib -shared -x assembler - -o input {flags} <<'END'
        .macro function body; .cfi_startproc; \\body; .cfi_endproc; .endm
        .globl plain; plain: function \"lea 1000(%rdi), %rax; ret\"
        {assembly}\nEND"
    )
}

/// A script that copies the subject with the bytes at `offset` replaced.
fn poke(offset: usize, bytes: &[u8]) -> String {
    let escaped: String = bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect();
    format!("cp subject input; printf '{escaped}' | dd of=input bs=1 seek={offset} conv=notrunc")
}

const MOVED: &str = "\"checker_rejections\":0";

#[test]
fn huge_sizes_in_headers() {
    let last_load =
        subject::BINARY.segments.iter().rposition(|it| it.p_type == object::elf::PT_LOAD).unwrap();
    let memory_size = 64 + 56 * last_load + 40;
    under_cap(&poke(memory_size, &(1_u64 << 40).to_le_bytes()), "more than 2 GiB");
    under_cap(&poke(memory_size, &u64::MAX.to_le_bytes()), "impossible sizes");
    under_cap(&poke(56, &[0xfe, 0xff]), "damaged ELF file");
    under_cap(&poke(60, &[0xfe, 0xff]), "damaged ELF file");
}

#[test]
fn huge_files() {
    under_cap("cp subject input; truncate -s 1200M input", "memory");
    under_cap("cp subject input; truncate -s 100G input", "cannot read");
}

#[test]
fn code_far_apart() {
    under_cap(&link(".section far, \"ax\"; ret", "-Wl,--section-start=far=0x70000000"), "256 MiB apart");
}

#[test]
fn many_sections() {
    let sections = ".macro one; .section s\\@, \"a\"; .byte 1; .endm; .rept 9000; one; .endr";
    under_cap(&link(sections, ""), "link it with fewer");
}

#[test]
fn names_without_end() {
    let symbols = ".macro one; a_symbol_with_a_long_name_\\@: nop; .endm; .rept 50000; one; .endr";
    let join = "objcopy --strip-debug input; read -r start size < <(readelf -SW input |
        sed -n 's/.* .strtab *STRTAB *0* \\(\\w*\\) \\(\\w*\\).*/0x\\1 0x\\2/p')
        head -c $((size - 1)) /dev/zero | tr '\\0' x | dd of=input oflag=seek_bytes seek=$((start)) conv=notrunc";
    under_cap(&format!("{}\n{join}", link(symbols, "")), "names run into one another");
}

/// Unwind records written out in full, which the linker passes on as they are.
fn unwind_records(common_program: &str, repeats: u32) -> String {
    let records = format!(
        "code: .fill 100000, 1, 0x90; ret
        .section .records, \"a\"
        cie: .long 1f - . - 4, 0; .byte 1; .asciz \"zR\"; .byte 1, 0x78, 16, 1, 0x1b, 0xc, 7, 8; {common_program}
        1: .rept {repeats}; .long 16, . - cie, code - ., 100000, 0; .endr"
    );
    let rename = "objcopy --rename-section .eh_frame=.unused --rename-section .records=.eh_frame input";
    format!("{}\n{rename}", link(&records, ""))
}

#[test]
fn overlapping_unwind_records() {
    under_cap(&unwind_records("", 50_000), "cover the same code many times over");
    under_cap(&unwind_records(".fill 1000000", 2), "its unwind entry is malformed");
}

#[test]
fn long_unwind_programs() {
    let prelude = "target: function \".rept 200000; .cfi_def_cfa_offset 8; .endr; nop; ret\"
        .rept 20000; function \"test %edi, %edi; jz target; ret\"; .endr";
    under_cap(&link(prelude, ""), "odd-unwind-entry");
    let rows = "function \".rept 600000; nop; .cfi_def_cfa_offset 8; .endr; ret\"";
    under_cap(&link(rows, ""), "odd-unwind-entry");
}

#[test]
fn one_exception_table_for_many_functions() {
    let functions =
        ".rept 20000; function \".cfi_personality 0x1b, code; .cfi_lsda 0x1b, table; nop; ret\"; .endr
        code: ret; .section .rodata; table:";
    let empty_sites = ".byte 0xff, 0xff, 1; .uleb128 1000000; .fill 1000000";
    let distant_types = ".byte 0xff, 0x1b; .uleb128 1000000; .byte 1, 0; .fill 1000000";
    for table in [empty_sites, distant_types] {
        under_cap(&link(&format!("{functions} {table}"), ""), "odd-exception-table");
    }
}

#[test]
fn one_jump_table_for_many_jumps() {
    let jump = "lea table(%rip), %rcx; movslq (%rcx,%rdi,4), %rax; add %rcx, %rax; jmp *%rax";
    let table = ".section .rodata; .p2align 2; table: .rept 60000; .long label - table; .endr";
    under_cap(
        &link(&format!(".rept 20000; function \"{jump}\"; .endr; label: function ret; {table}"), ""),
        MOVED,
    );
    let cases = format!("function \"label: .rept 20000; dec %esi; jz 1f; {jump}; 1: ; .endr; ret\"; {table}");
    under_cap(&link(&cases, ""), MOVED);
}

#[test]
fn many_jump_tables_in_one_function() {
    let chain = "function \".rept 20000; lea 2f(%rip), %rcx; movslq (%rcx,%rdi,4), %rax; add %rcx, %rax; jmp *%rax; \
        1: .pushsection .rodata; .p2align 2; 2: .long 1b - 2b; .popsection; .endr; ret\"";
    under_cap(&link(chain, ""), MOVED);
    let nested = "function \".rept 20000; 1: lea 2f(%rip), %rcx; jmp *(%rcx,%rdi,8); \
        .pushsection .data.rel.ro; 2: .quad 1b; .popsection; .endr\"";
    under_cap(&link(nested, ""), "\"functions_moved\":2");
    // With any of the bases, each of these offsets leads to an instruction.
    let aliased = "function \"label: .fill 90000, 1, 0x90; at = 0; \
        .rept 20000; lea table + at(%rip), %rcx; at = at + 4; .endr; jmp *%rax\"
        .section .rodata; .p2align 2; table: .rept 20000; .long label - table; .endr";
    under_cap(&link(aliased, ""), "too-large");
}

#[test]
fn flags_read_after_many_calls() {
    let calls = "callee: function \".fill 4000, 1, 0x90; ud2\"
        function \".rept 100000; call callee; cmc; .endr; ret\"";
    under_cap(&link(calls, ""), MOVED);
}

#[test]
fn giant_function() {
    under_cap(&link("function \".fill 15000000, 1, 0xc3\"", ""), "too-large");
}
