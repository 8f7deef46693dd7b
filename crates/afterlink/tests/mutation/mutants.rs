//! The kinds of corruption that any output admits. Each function draws one mutant.

use std::mem::offset_of;

use afterlink_elf::map::{COUNTER_SECTION, EXCEPTION_SECTION, RUNTIME_SECTION, TABLE_SECTION};
use iced_x86::{Instruction, Mnemonic, RflagsBits};
use object::{LittleEndian as LE, elf};

use crate::good::{Good, decoder};
use crate::mutant::{Draw, Mutant, Random, aim, fields, immediate_field, replace};

pub const KINDS: &[(&str, Draw)] = &[
    ("branch target", branch_target),
    ("endless jump", endless_jump),
    ("condition", condition),
    ("displacement", displacement),
    ("immediate", immediate),
    ("source register", source_register),
    ("dropped instruction", dropped_instruction),
    ("misplaced counter", misplaced_counter),
    ("table entry", table_entry),
    ("CFI row", frame_rule),
    ("exception table", exception_table),
    ("patch target", |good, random| retarget(good, *random.pick(&good.patches)?, random)),
    ("patch place", patch_place),
    ("retargeted old call", retargeted_old_call),
    ("search table", search_table),
    ("headers", headers),
    ("any byte", any_byte),
];

/// Most wrong targets are near the right one and are piece starts, since those are the hardest to notice.
fn retarget(good: &Good, branch: Instruction, random: &mut Random) -> Option<Mutant> {
    let right = branch.near_branch_target();
    let wrong = match random.within(0..4) {
        0 => random.within(right - 16..right + 16),
        1 => random.pick(&good.old_code)?.ip(),
        _ => *random.pick(good.origins.range(right - 100..right + 100))?.0,
    };
    aim(good, &branch, wrong)
}

fn branch_target(good: &Good, random: &mut Random) -> Option<Mutant> {
    retarget(good, *random.pick(good.branches())?, random)
}

/// A piece that jumps to its own start before it has done anything is equivalent to its origin, and hangs.
fn endless_jump(good: &Good, random: &mut Random) -> Option<Mutant> {
    Mutant::at(good, *random.pick(good.origins.keys())?, &[0xeb, 0xfe])
}

fn condition(good: &Good, random: &mut Random) -> Option<Mutant> {
    let branch = random.pick(good.code.iter().filter(|it| it.is_jcc_short_or_near()))?;
    let opcode = immediate_field(good, branch).start - 1;
    let changed = good.output.bytes_from(opcode)[0] ^ random.within(1..16) as u8;
    Mutant::at(good, opcode, &[changed])
}

fn displacement(good: &Good, random: &mut Random) -> Option<Mutant> {
    let instruction = random.pick(good.code.iter().filter(|it| it.memory_displ_size() > 0))?;
    let start = instruction.ip() + fields(good, instruction).displacement_offset() as u64;
    Mutant::flip_bit_in(good, start..start + 1, random)
}

fn immediate(good: &Good, random: &mut Random) -> Option<Mutant> {
    let has_immediate = |it: &&Instruction| it.near_branch_target() == 0 && fields(good, it).has_immediate();
    let instruction = random.pick(good.code.iter().filter(has_immediate))?;
    Mutant::flip_bit_in(good, immediate_field(good, instruction), random)
}

fn source_register(good: &Good, random: &mut Random) -> Option<Mutant> {
    let has_source = |it: &&Instruction| it.op1_register().is_gpr32() || it.op1_register().is_gpr64();
    let instruction = random.pick(good.code.iter().filter(has_source))?;
    let right = instruction.op1_register();
    let mut changed = *instruction;
    changed.set_op1_register(right.base() + (right.number() as u32 ^ random.within(1..8) as u32));
    replace(good, instruction, &changed)
}

fn dropped_instruction(good: &Good, random: &mut Random) -> Option<Mutant> {
    let instruction = random.pick(&good.code)?;
    Mutant::at(good, instruction.ip(), &vec![0x90; instruction.len()])
}

/// Moves a counter's `inc` to the end of its block, between a comparison and the branch that reads the flags.
fn misplaced_counter(good: &Good, random: &mut Random) -> Option<Mutant> {
    let counters = good.output.section(COUNTER_SECTION)?.range();
    let is_counter =
        |it: &&Instruction| it.mnemonic() == Mnemonic::Inc && counters.contains(&it.memory_displacement64());
    let counter = random.pick(good.code.iter().filter(is_counter))?;
    let branch = decoder(good.output, counter.next_ip())
        .into_iter()
        .find(|it| it.near_branch_target() != 0 || it.is_ip_rel_memory_operand() || it.is_invalid())?;
    let is_one_piece = good.origins.range(counter.ip() + 1..=branch.ip()).next().is_none();
    (is_one_piece && branch.rflags_read() & !RflagsBits::CF != 0).then_some(())?;
    let mut bytes = good.output.bytes_in(counter.ip()..branch.ip())?.to_vec();
    bytes.rotate_left(counter.len());
    let distance = counter.ip_rel_memory_address().wrapping_sub(branch.ip()) as u32;
    *bytes.last_chunk_mut()? = distance.to_le_bytes();
    Mutant::at(good, counter.ip(), &bytes)
}

/// Replaces an entry, or the low half of one, with a neighbour's or with a nearby value. Zeros may be padding.
fn table_entry(good: &Good, random: &mut Random) -> Option<Mutant> {
    let section = good.output.section(TABLE_SECTION)?;
    let words = section.data.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let entries: Vec<_> = section.range().step_by(4).zip(words).filter(|&(_, word)| word != 0).collect();
    let &(address, right) = random.pick(&entries)?;
    let neighbour = random.pick(entries.iter().filter(|it| it.0.abs_diff(address) <= 16))?.1;
    let wrong = if neighbour == right { right.wrapping_add(random.within(1..4) as u32) } else { neighbour };
    Mutant::at(good, address, &wrong.to_le_bytes())
}

fn frame_rule(good: &Good, random: &mut Random) -> Option<Mutant> {
    let table = &good.output.unwind;
    let added =
        table.address + good.input.unwind.records.len() as u64..table.address + table.records.len() as u64;
    Mutant::flip_bit_in(good, added, random)
}

/// Spoils the range of a call site, its landing pad, an action or a type.
fn exception_table(good: &Good, random: &mut Random) -> Option<Mutant> {
    Mutant::flip_bit_in(good, good.output.section(EXCEPTION_SECTION)?.range(), random)
}

/// Adds a patch that leads to the right piece, but covers the target of a branch or starts too early.
fn patch_place(good: &Good, random: &mut Random) -> Option<Mutant> {
    let is_reached_inside = |origin: u64| {
        let mut branches = good.old_code.iter().filter(|it| !(origin..origin + 5).contains(&it.ip()));
        branches.any(|it| (origin + 1..origin + 5).contains(&it.near_branch_target()))
    };
    let early = random.within(0..4);
    let (&start, &origin) =
        random.pick(good.origins.iter().filter(|(_, it)| early > 0 || is_reached_inside(**it)))?;
    let site = origin - early;
    let jump = [&[0xe9][..], &((start - (site + 5)) as u32).to_le_bytes()].concat();
    Mutant::at(good, site, &jump)
}

/// Spoils a retargeted branch, or retargets a call that was left alone.
fn retargeted_old_call(good: &Good, random: &mut Random) -> Option<Mutant> {
    // Little other old code ever runs.
    let running = good.function_at(good.symbol("untrained"));
    let choice = random.within(0..3);
    if choice == 0 && !good.retargeted.is_empty() {
        return retarget(good, *random.pick(&good.retargeted)?, random);
    }
    let code = if choice == 1 { running } else { &good.old_code };
    let is_whole = |call: &&Instruction| good.patches.iter().all(|it| it.ip().abs_diff(call.ip()) >= 5);
    let call = random.pick(code.iter().filter(|it| it.is_call_near()).filter(is_whole))?;
    aim(good, call, *random.pick(good.origins.keys())?)
}

fn search_table(good: &Good, random: &mut Random) -> Option<Mutant> {
    let segment = good.output.segments.iter().find(|it| it.p_type == elf::PT_GNU_EH_FRAME)?;
    Mutant::flip_bit_in(
        good,
        segment.p_vaddr..segment.p_vaddr + 12 + 8 * good.output.unwind.fdes.len() as u64,
        random,
    )
}

/// Changes the entry point, a dynamic entry, or the type, permissions or address of a segment.
fn headers(good: &Good, random: &mut Random) -> Option<Mutant> {
    type Segment = elf::ProgramHeader64<LE>;
    let segments = &good.output.segments;
    let field = |index: usize, field: usize| {
        good.output.header.e_phoff.get(LE) as usize + index * size_of::<Segment>() + field
    };
    let matter = [
        elf::PT_LOAD,
        elf::PT_DYNAMIC,
        elf::PT_INTERP,
        elf::PT_GNU_RELRO,
        elf::PT_GNU_EH_FRAME,
        elf::PT_PHDR,
    ];
    let index = random.pick((0..segments.len()).filter(|&it| matter.contains(&segments[it].p_type)))?;
    let offset = match random.within(0..5) {
        0 => offset_of!(elf::FileHeader64<LE>, e_entry),
        1 => return Mutant::flip_bit_in(good, good.output.section(".dynamic")?.range(), random),
        2 => field(index, offset_of!(Segment, p_type)),
        3 => field(index, offset_of!(Segment, p_vaddr)) + random.within(0..3) as usize,
        _ => {
            let mapped = (0..segments.len())
                .filter(|&it| [elf::PT_LOAD, elf::PT_GNU_STACK].contains(&segments[it].p_type));
            let offset = field(random.pick(mapped)?, offset_of!(Segment, p_flags));
            return Some(Mutant::new(offset, &[7]));
        }
    };
    Some(Mutant::flip_bit(good, offset, random))
}

/// Any byte of the headers or of a section, but for the runtime, which the checker takes on trust.
fn any_byte(good: &Good, random: &mut Random) -> Option<Mutant> {
    let header = good.output.header;
    let range = match random.within(0..4) {
        0 => 0..header.e_phoff.get(LE) + u64::from(header.e_phnum.get(LE) * header.e_phentsize.get(LE)),
        1 => header.e_shoff.get(LE)..good.output.bytes.len() as u64,
        _ => {
            let sections = good.output.sections.iter().filter(|it| it.name != RUNTIME_SECTION.as_bytes());
            let section = random.pick(sections.filter(|it| !it.data.is_empty()))?;
            section.header.sh_offset..section.header.sh_offset + section.header.sh_size
        }
    };
    Some(Mutant::flip_bit(good, random.within(range) as usize, random))
}
