//! Outputs whose code is right, in a file that is wrong for its loader or for a program that reads it.

use std::fs;
use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use afterlink::{RewriteOptions, StressOptions};
use afterlink_elf::Binary;
use object::{LittleEndian as LE, elf};

use crate::run;

type Segment = elf::ProgramHeader64<LE>;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");

/// An input, and an output that the checker has accepted.
#[derive(Clone)]
struct Pair {
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Pair {
    /// `script` makes the file `input`, from the programs in `$P`.
    fn new(script: &str) -> Self {
        Self::with(script, RewriteOptions::default())
    }

    fn with(script: &str, rewrite: RewriteOptions) -> Self {
        let directory = tempfile::tempdir().unwrap();
        run(Command::new("sh").args(["-ec", script]).env("P", PROGRAMS).current_dir(&directory));
        let [binary, output] = ["input", "output"].map(|name| directory.path().join(name));
        let options = StressOptions { binary, output, seed: 1, rewrite };
        afterlink::stress(&options, |_| {}).unwrap();
        let read = |path: &Path| fs::read(path).unwrap();
        Self { input: read(&options.binary), output: read(&options.output) }
    }

    /// Requires the checker to refuse the files once `corrupt` has changed them, with `message` in its reason.
    #[track_caller]
    fn assert_caught(&self, message: &str, corrupt: impl FnOnce(&mut Self)) {
        let mut files = self.clone();
        corrupt(&mut files);
        let [input, output] = [&files.input, &files.output].map(|bytes| Binary::parse(bytes).unwrap());
        let faults = afterlink_verify::verify(&input, &output).unwrap_err();
        assert!(faults[0].to_string().contains(message), "{}", faults[0]);
    }
}

/// The offset of each occurrence of `text`.
fn find(bytes: &[u8], text: &[u8]) -> Vec<usize> {
    (0..bytes.len()).filter(|&offset| bytes[offset..].starts_with(text)).collect()
}

/// Replaces `old`, which must occur, with `new` in both files.
fn replace(files: &mut Pair, old: &[u8], new: &[u8]) {
    for bytes in [&mut files.input, &mut files.output] {
        let offsets = find(bytes, old);
        assert!(!offsets.is_empty());
        for offset in offsets {
            bytes[offset..][..new.len()].copy_from_slice(new);
        }
    }
}

#[test]
fn a_payload_must_be_found_in_each_way() {
    let pair = Pair::new("gcc -O2 $P/appended_payload.c -o input; sh $P/support/add_payload.sh end input");
    let (old, copy) = (pair.input.len() - 32, pair.output.len() - 32);
    pair.assert_caught("payload", |it| it.output[old] ^= 1);
    pair.assert_caught("payload", |it| it.output[copy] ^= 1);
    pair.assert_caught("payload", |it| it.output.truncate(copy));
    pair.assert_caught("payload", |it| drop(it.output.splice(copy..copy, [0; 4096])));
}

#[test]
fn an_archive_must_lead_to_its_directory() {
    let pair = Pair::new("gcc -O2 $P/appended_archive.c -o input; sh $P/support/add_archive.sh '' input");
    let old_end = &pair.input[pair.input.len() - 22..];
    pair.assert_caught("payload", |it| drop(it.output.splice(it.output.len() - 22.., old_end.to_vec())));
}

#[test]
fn unexplained_bytes_must_keep_their_offset() {
    let pair =
        Pair::new("gcc -O2 $P/unexplained_bytes.c -o input; sh $P/support/add_payload.sh inside input");
    let offset = *find(&pair.input, b"appended payload").last().unwrap();
    pair.assert_caught("no header explains", |it| it.output[offset] ^= 1);
    // The padding after the interpreter's name lies under the new program headers.
    let padding = Binary::parse(&pair.input).unwrap().section(".interp").unwrap().range().end;
    pair.assert_caught("no header explains", |it| it.input[padding as usize] = 1);
}

#[test]
fn a_note_of_an_unknown_kind_must_not_move() {
    let pair = Pair::new("gcc -O2 $P/copy_symbols.c -o input");
    let abi_tag = b"\x10\0\0\0\x01\0\0\0GNU\0";
    pair.assert_caught("section was moved", |it| replace(it, abi_tag, b"\x10\0\0\0\x01\0\0\0App\0"));
}

#[test]
fn a_note_that_the_program_names_must_not_move() {
    let pair = Pair::new(
        "echo 'volatile long word = 0x1122334455; int main(void) { return word + *(volatile int *)0x223344; }
            long immediate(void) { return 0x334455; }' | gcc -O2 -fno-pie -no-pie -xc - -o input",
    );
    let note = Binary::parse(&pair.input).unwrap().section(".note.ABI-tag").unwrap().range().start;
    for (value, size) in [(0x11_2233_4455_u64, 8), (0x22_3344, 4), (0x33_4455, 4)] {
        let (old, new) = (value.to_le_bytes(), note.to_le_bytes());
        pair.assert_caught("section was moved", |it| replace(it, &old[..size], &new[..size]));
    }
}

#[test]
fn an_interpreter_must_not_need_zeros_from_the_kernel() {
    let pair = Pair::new(
        "echo 'static volatile int data = 1, zeros[5000]; void start(void) { zeros[4999] = data; }' |
            gcc -O2 -fPIC -shared -nostdlib -e start -xc - -o input",
    );
    let [input, output] = [&pair.input, &pair.output].map(|bytes| Binary::parse(bytes).unwrap());
    let set_size = |files: &mut Pair, address: u64, field: usize, size: u64| {
        let is_wanted =
            |it: &afterlink_elf::file::ProgramHeader| it.p_type == elf::PT_LOAD && it.p_vaddr == address;
        let index = output.segments.iter().position(is_wanted).unwrap();
        let offset = output.header.e_phoff.get(LE) as usize + index * size_of::<Segment>() + field;
        files.output[offset..][..8].copy_from_slice(&size.to_le_bytes());
    };
    // Empties a section, or the file would not be read once the section's bytes are no longer loaded.
    let empty = |files: &mut Pair, name: &[u8]| {
        let index = output.sections.iter().position(|it| it.name == name).unwrap();
        let header = output.header.e_shoff.get(LE) as usize + index * size_of::<elf::SectionHeader64<LE>>();
        files.output[header + offset_of!(elf::SectionHeader64<LE>, sh_size)..][..8].fill(0);
    };
    let (data, last) = (input.loads().last().unwrap(), output.loads().last().unwrap());
    pair.assert_caught("zero-filled", |it| {
        set_size(it, data.p_vaddr, offset_of!(Segment, p_filesz), data.p_filesz);
        empty(it, b".bss");
    });
    pair.assert_caught("zero-filled", |it| {
        set_size(it, last.p_vaddr, offset_of!(Segment, p_filesz), last.p_filesz - 1);
        set_size(it, last.p_vaddr, offset_of!(Segment, p_memsz), last.p_memsz - 1);
        empty(it, b".afterlink.padding");
    });
    for within in [data.p_memsz - 1, data.p_memsz] {
        pair.assert_caught("zero-filled", |it| it.output[(data.p_offset + within) as usize] = 1);
    }
}

#[test]
fn only_unwind_tables_that_nothing_names_may_leave_the_file() {
    let pair = Pair::new("c++ -O2 -fno-pie -no-pie -s $P/many_unwind_records.cpp -o input");
    let (input, output) = (Binary::parse(&pair.input).unwrap(), Binary::parse(&pair.output).unwrap());
    let tables = input.section(".eh_frame_hdr").unwrap().header.sh_addr;
    assert!(output.file_offset(tables).is_none() && pair.output.len() < pair.input.len() + 40_000);

    // The segment before the hole loses the end of `.rodata`.
    let index =
        output.segments.iter().rposition(|it| it.p_type == elf::PT_LOAD && it.p_vaddr < tables).unwrap();
    let constants = output.sections.iter().position(|it| it.name == b".rodata").unwrap();
    let segment = output.header.e_phoff.get(LE) as usize + index * size_of::<Segment>();
    let section = output.header.e_shoff.get(LE) as usize + constants * size_of::<elf::SectionHeader64<LE>>();
    pair.assert_caught("section", |files| {
        let sizes = [segment + offset_of!(Segment, p_filesz), segment + offset_of!(Segment, p_memsz)];
        for field in sizes.into_iter().chain([section + offset_of!(elf::SectionHeader64<LE>, sh_size)]) {
            let size = files.output[field..].first_chunk_mut().unwrap();
            *size = (u64::from_le_bytes(*size) - 8).to_le_bytes();
        }
    });
    // A word of data names the search table.
    let data = input.section(".data").unwrap().header.sh_addr;
    let [old, new] = [&input, &output].map(|it| it.file_offset(data).unwrap());
    pair.assert_caught("section", |files| {
        files.input[old..][..8].copy_from_slice(&tables.to_le_bytes());
        files.output[new..][..8].copy_from_slice(&tables.to_le_bytes());
    });
}

/// The offset in `file` of the section `name`.
fn offset_of_section(file: &[u8], name: &str) -> usize {
    Binary::parse(file).unwrap().section(name).unwrap().header.sh_offset as usize
}

#[test]
fn packed_relocations_must_store_the_same_words() {
    let options = RewriteOptions { pack_relocations: true, ..Default::default() };
    let pair = Pair::with("c++ -O2 -s $P/relocations_to_pack.cpp -o input", options);
    let [packed, kept, data] =
        [".relr.dyn", ".rela.dyn", ".init_array"].map(|it| offset_of_section(&pair.output, it));
    pair.assert_caught("relocation", |files| files.output[packed + 8] ^= 2);
    pair.assert_caught("relocation", |files| files.output[kept + 24 + 16] ^= 8);
    pair.assert_caught("pointer", |files| files.output[data] ^= 16);
    let version = find(&pair.output, b"GLIBC_ABI_DT_RELR")[0];
    pair.assert_caught("relocation", |files| files.output[version] = b'X');
}

#[test]
fn only_the_known_code_may_move_copies_to_huge_pages() {
    let options = RewriteOptions { huge_pages: true, ..Default::default() };
    for (flags, complaint) in [("", "header"), ("-shared -fPIC", "dynamic")] {
        let pair = Pair::with(&format!("cc -O2 -s {flags} $P/huge_pages.c -o input"), options.clone());
        let stub = Binary::parse(&pair.output).unwrap().section(".afterlink.huge").unwrap().header.clone();
        // The range's start and its size, a system call, and where the program goes on.
        for offset in [0x0c, 0x13, 0x3d, stub.sh_size - 4] {
            pair.assert_caught(complaint, |files| files.output[(stub.sh_offset + offset) as usize] ^= 0x40);
        }
    }
}
