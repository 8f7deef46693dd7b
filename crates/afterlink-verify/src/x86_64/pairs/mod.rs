//! Hand-written originals and copies, which the proof must accept, and wrong versions, which it must refuse.
//!
//! Each file is assembly text with the original in `.text` and the copy in `.afterlink.text`. Two kinds of line are
//! special:
//!
//! - `piece NAME ORIGIN WORD...` starts a piece. The word `entry` says that old code leads to it, and `inlined=CALL`
//!   that the map gives it a pending call. `call=CALL+N` is a pending call of its record, with the caller's stack
//!   pointer `N` bytes up. `PLACE=VALUE` claims a difference, and `old:PLACE=VALUE` a fact. A place is a register,
//!   `[OFFSET]` or `flags`. A value is `?`, a number, `&LABEL`, `PLACE`, `PLACE+N` or `low:PLACE`.
//!   `held:PLACE=VALUE` says what the original holds, which may be the copy's `new:PLACE` or `new32:PLACE`.
//!   `private=N` and `garbage=REGISTER` are the claims of those names.
//! - `LINE #! OTHER => COMPLAINT` gives a wrong version: with `OTHER` in the place of `LINE`, some fault must
//!   contain `COMPLAINT`. A line may have several.

use std::num::NonZeroU64;
use std::process::Command;

use afterlink_elf::Binary;
use afterlink_elf::claims::{self, Claim, PendingCall, Place, Record, Value};
use afterlink_elf::map::CODE_SECTION;

use super::X86_64;
use super::processor::Interpreter;
use crate::analysis::{CallSites, Callers};
use crate::context::Context;
use crate::original_code::Scan;
use crate::pieces::{Piece, PieceList, Pieces};
use crate::proof::{self, Constants};

const PRELUDE: &str = r#"
.intel_syntax noprefix
.macro copy
    .section .afterlink.text, "ax"
.endm
.macro save register
    push \register; .cfi_adjust_cfa_offset 8; .cfi_rel_offset \register, 0
.endm
.macro restore register
    pop \register; .cfi_adjust_cfa_offset -8; .cfi_restore \register
.endm
.macro grow bytes
    lea rsp, [rsp - \bytes]; .cfi_adjust_cfa_offset \bytes
.endm
.macro shrink bytes
    lea rsp, [rsp + \bytes]; .cfi_adjust_cfa_offset -\bytes
.endm
.text
"#;

/// By DWARF number.
const REGISTERS: [&str; 16] = [
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
    "r15",
];

fn assemble(lines: &[&str]) -> Vec<u8> {
    let mut text = PRELUDE.to_owned();
    for line in lines {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["piece", name, ..] => text += &format!("{name}:\n"),
            _ => text += &format!("{line}\n"),
        }
    }
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("pair.s"), text).unwrap();
    for command in ["as pair.s -o pair.o", "ld -shared -z relro -z now --eh-frame-hdr pair.o -o pair"] {
        let mut words = command.split(' ');
        let output =
            Command::new(words.next().unwrap()).args(words).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    std::fs::read(directory.path().join("pair")).unwrap()
}

fn label(binary: &Binary, name: &str) -> u64 {
    let symbols = object::File::parse(binary.bytes).unwrap();
    object::ObjectSymbol::address(
        &object::Object::symbol_by_name(&symbols, name).unwrap_or_else(|| panic!("no {name}")),
    )
}

fn number(register: &str) -> Option<u16> {
    REGISTERS.iter().position(|&name| name == register).map(|number| number as u16)
}

fn place(text: &str) -> Place {
    match number(text) {
        Some(number) => Place::Register(number),
        None if text == "flags" => Place::Flags,
        None => Place::Slot(text.trim_matches(['[', ']']).parse().unwrap()),
    }
}

fn value(binary: &Binary, text: &str) -> Value {
    if text == "?" {
        Value::Unknown
    } else if let Ok(number) = text.parse() {
        Value::Constant(number)
    } else if let Some(name) = text.strip_prefix('&') {
        Value::Address(label(binary, name))
    } else if let Some(holder) = text.strip_prefix("new:") {
        Value::Copy(place(holder), 64)
    } else if let Some(holder) = text.strip_prefix("new32:") {
        Value::Copy(place(holder), 32)
    } else if let Some(whole) = text.strip_prefix("low:") {
        Value::Low(place(whole), 32)
    } else {
        let (source, addend) = text.split_once('+').unwrap_or((text, "0"));
        Value::Original(place(source), addend.parse().unwrap())
    }
}

/// The pieces, and the starts of those that are entries.
fn read_pieces(binary: &Binary, lines: &[&str]) -> (Pieces, Vec<u64>) {
    let (mut list, mut records, mut entries) = (PieceList::of(binary), Vec::new(), Vec::new());
    for line in lines {
        let words: Vec<&str> = line.split_whitespace().collect();
        let ["piece", name, origin, rest @ ..] = &words[..] else { continue };
        let mut piece = Piece { start: label(binary, name), origin: label(binary, origin), inlined_at: None };
        let mut record = Record { start: piece.start, ..Record::default() };
        for word in rest {
            match word.split_once('=') {
                None => entries.push(piece.start),
                Some(("inlined", call)) => piece.inlined_at = NonZeroU64::new(label(binary, call)),
                Some(("call", call)) => {
                    let (call, distance) = call.split_once('+').unwrap();
                    let (address, caller_stack) = (label(binary, call), distance.parse().unwrap());
                    record.calls.push(PendingCall {
                        address,
                        caller_stack,
                        return_address: Place::Slot(caller_stack - 8),
                    });
                    piece.inlined_at = piece.inlined_at.or(NonZeroU64::new(address));
                }
                Some(("private", end)) => record.claims.push(Claim::Private(end.parse().unwrap())),
                Some(("garbage", name)) => record.claims.push(Claim::Garbage(number(name).unwrap())),
                Some((left, right)) => record.claims.push(match left.split_once(':') {
                    Some(("held", left)) => Claim::Held(place(left), value(binary, right)),
                    Some((_, left)) => Claim::Original(place(left), value(binary, right)),
                    None => Claim::Copy(place(left), value(binary, right)),
                }),
            }
        }
        list.push(piece).unwrap();
        if !(record.calls.is_empty() && record.claims.is_empty()) {
            records.push(record);
        }
    }
    let records = claims::decode(&claims::encode(&records)).unwrap();
    (Pieces::new(binary.section(CODE_SECTION).unwrap().range(), list, records).unwrap(), entries)
}

/// One file serves as both input and output.
fn faults(lines: &[&str]) -> Vec<String> {
    let bytes = assemble(lines);
    let binary = &Binary::parse(&bytes).unwrap();
    let (pieces, entries) = read_pieces(binary, lines);
    let context = &Context::new(binary, binary, pieces, std::iter::empty());
    for entry in entries {
        context.entries.insert(entry);
    }
    let calls = CallSites::new(binary);
    Scan::run::<X86_64, _>(binary, binary, || {
        let (calls, mut last_call) = (&calls, None);
        move |instruction: &_| calls.add::<Interpreter>(instruction, &mut last_call)
    });
    let callers = Callers::find::<Interpreter>(context, calls, |_| false);
    let proof = proof::run::<Interpreter>(context, &callers, &Constants::new(context));
    let describe = |fault: &crate::Fault| {
        let start = context.pieces.get(context.pieces.containing(fault.address?)?).start;
        let mut names = lines.iter().filter_map(|line| line.trim().strip_prefix("piece ")?.split(' ').next());
        Some(format!("{fault}, in {}", names.find(|name| label(binary, name) == start)?))
    };
    proof.faults.iter().map(|fault| describe(fault).unwrap_or_else(|| fault.to_string())).collect()
}

fn check(text: &str) {
    let right: Vec<&str> = text.lines().map(|line| line.split("#!").next().unwrap()).collect();
    assert_eq!(faults(&right), [""; 0], "the right copy was refused");
    let mut mistakes = Vec::new();
    for (index, line) in text.lines().enumerate() {
        for version in line.split("#!").skip(1) {
            let (other, complaint) = version.split_once("=>").unwrap();
            let mut wrong = right.clone();
            wrong[index] = other;
            let found = faults(&wrong);
            if !found.iter().any(|fault| fault.contains(complaint.trim())) {
                mistakes.push(format!("line {}, {version}: {found:?}", index + 1));
            }
        }
    }
    assert!(mistakes.is_empty(), "wrong copies were not refused for their reason:\n{}", mistakes.join("\n"));
}

macro_rules! pairs {
    ($($name:ident),*) => {
        $(
            #[test]
            fn $name() {
                check(include_str!(concat!(stringify!($name), ".s")));
            }
        )*
    };
}

pairs!(
    clean_up,
    diamond,
    handlers,
    inline_chain,
    inline_frame,
    invariant_slot,
    known_index,
    lagging_cfi,
    memory,
    null_pointer,
    partly_garbage,
    probes,
    private_frame,
    promotion,
    returned_garbage,
    repeated_call,
    resolved_call,
    shrink_wrap,
    tables,
    termination,
    vsyscall
);
