//! The kinds of corruption that any output admits. Each draws one mutant, and says whether it changes the output's meaning.

use std::mem::offset_of;

use afterlink_elf::Binary;
use afterlink_elf::map::{EXCEPTION_SECTION, TABLE_SECTION};
use iced_x86::{Instruction, Mnemonic, RflagsBits};
use object::{LittleEndian as LE, elf};

use crate::good::{Good, Handling, decoder};
use crate::mutant::{Draw, Mutant, Random, aim, fields, immediate_field};
use crate::passes::{is_dispensable, promoted_load, promotion_tests};

pub const KINDS: [(&str, Draw); 18] = [
    ("branch target", branch_target),
    ("endless jump", endless_jump),
    ("condition", condition),
    ("displacement", displacement),
    ("immediate", immediate),
    ("dropped instruction", dropped_instruction),
    ("misplaced counter", misplaced_counter),
    ("table entry", table_entry),
    ("guard bound", guard_bound),
    ("frame rule", frame_rule),
    ("call-site range", call_site_range),
    ("landing pad", landing_pad),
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
    aim(good, &branch, wrong, good.meaning(wrong) != good.meaning(right) && !good.calls_runtime(&branch))
}

fn branch_target(good: &Good, random: &mut Random) -> Option<Mutant> {
    retarget(good, *random.pick(good.code.iter().filter(|it| it.near_branch_target() != 0))?, random)
}

/// A piece that jumps to its own start before it has done anything is equivalent to its origin, and hangs.
fn endless_jump(good: &Good, random: &mut Random) -> Option<Mutant> {
    Mutant::at(good, *random.pick(good.origins.keys())?, &[0xeb, 0xfe], true)
}

fn condition(good: &Good, random: &mut Random) -> Option<Mutant> {
    let branch = random.pick(good.code.iter().filter(|it| it.is_jcc_short_or_near()))?;
    let opcode = immediate_field(good, branch).start - 1;
    let changed = good.output.bytes_from(opcode)[0] ^ random.within(1..16) as u8;
    Mutant::at(
        good,
        opcode,
        &[changed],
        good.meaning(branch.near_branch_target()) != good.meaning(branch.next_ip()),
    )
}

fn displacement(good: &Good, random: &mut Random) -> Option<Mutant> {
    let instruction = random.pick(good.code.iter().filter(|it| it.memory_displ_size() > 0))?;
    let start = instruction.ip() + fields(good, instruction).displacement_offset() as u64;
    // A test may name any address that leads to the same function. Those mutants are a kind of their own.
    let is_test = promotion_tests(good).iter().any(|test| test.ip() == instruction.ip());
    Mutant::flip_bit_in(good, start..start + 1, random, !good.only_counts(instruction) && !is_test)
}

fn immediate(good: &Good, random: &mut Random) -> Option<Mutant> {
    let has_immediate = |it: &&Instruction| it.near_branch_target() == 0 && fields(good, it).has_immediate();
    let instruction = random.pick(good.code.iter().filter(has_immediate))?;
    let is_harmful = !good.only_counts(instruction)
        && good.guarded_loads(instruction).is_none()
        && promoted_load(good, instruction).is_none();
    Mutant::flip_bit_in(good, immediate_field(good, instruction), random, is_harmful)
}

fn dropped_instruction(good: &Good, random: &mut Random) -> Option<Mutant> {
    let instruction = random.pick(&good.code)?;
    let next_piece =
        good.origins.range(instruction.next_ip()..).next().map(|(&start, _)| good.meaning(start));
    let is_needless = instruction.is_jmp_short_or_near()
        && next_piece == Some(good.meaning(instruction.near_branch_target()));
    Mutant::at(
        good,
        instruction.ip(),
        &vec![0x90; instruction.len()],
        !is_needless && !good.only_counts(instruction) && !is_dispensable(good, instruction),
    )
}

/// Moves a counter's `inc` to the end of its block, between a comparison and the branch that reads the flags.
fn misplaced_counter(good: &Good, random: &mut Random) -> Option<Mutant> {
    let is_counter = |it: &&Instruction| it.mnemonic() == Mnemonic::Inc && good.only_counts(it);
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
    Mutant::at(good, counter.ip(), &bytes, true)
}

/// Replaces an entry, or the low half of one, with a neighbour's or with a nearby value. Zeros may be padding.
fn table_entry(good: &Good, random: &mut Random) -> Option<Mutant> {
    let section = good.output.section(TABLE_SECTION)?;
    let words = section.data.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let entries: Vec<_> = section.range().step_by(4).zip(words).filter(|&(_, word)| word != 0).collect();
    let &(address, right) = random.pick(&entries)?;
    let neighbour = random.pick(entries.iter().filter(|it| it.0.abs_diff(address) <= 16))?.1;
    let wrong = if neighbour == right { right.wrapping_add(random.within(1..4) as u32) } else { neighbour };
    // An entry is an address, or an offset from a table or from a label.
    let taken =
        good.old_code.iter().filter(|it| it.is_ip_rel_memory_operand()).map(|it| it.ip_rel_memory_address());
    let mut anchors = taken.flat_map(|table| [table, good.input.constant_pointer(table).unwrap_or(0)]);
    let meaning = |anchor: u64, word: u32| good.meaning(anchor.wrapping_add_signed((word as i32).into()));
    let may_be_same = anchors.any(|anchor| meaning(anchor, wrong) == meaning(anchor, right));
    Mutant::at(good, address, &wrong.to_le_bytes(), !may_be_same)
}

/// A lower bound is harmless, and so is a higher one if the next table happens to follow in both files.
fn guard_bound(good: &Good, random: &mut Random) -> Option<Mutant> {
    let (guard, loads) =
        random.pick(good.code.iter().filter_map(|it| Some((it, good.guarded_loads(it)?))))?;
    let bound = random.within(0..guard.immediate(1) + 24);
    let is_harmful = (guard.immediate(1)..bound).any(|index| {
        good.table_targets(loads, index).is_none_or(|(new, old)| good.meaning(new) != good.meaning(old))
    });
    Mutant::at(good, immediate_field(good, guard).start, &[u8::try_from(bound).ok()?], is_harmful)
}

fn frame_rule(good: &Good, random: &mut Random) -> Option<Mutant> {
    let table = &good.output.unwind;
    let added =
        table.address + good.input.unwind.records.len() as u64..table.address + table.records.len() as u64;
    let mutant = Mutant::flip_bit_in(good, added, random, false)?;
    let rules = good.rules(good.output);
    Some(mutant.judged(good, |changed| good.rules(changed) != rules))
}

/// Flips bits of the new exception tables until `is_of_kind` accepts how some call's handling changed.
fn exception_mutant(
    good: &Good,
    random: &mut Random,
    is_of_kind: fn(&Handling, &Handling) -> bool,
) -> Option<Mutant> {
    let (range, before) = (good.output.section(EXCEPTION_SECTION)?.range(), good.handlings(good.output));
    let differs = |changed: &Binary| {
        before.iter().zip(good.handlings(changed)).any(|(old, new)| *old != new && is_of_kind(old, &new))
    };
    let draws = (0..3).filter_map(|_| Mutant::flip_bit_in(good, range.clone(), random, false));
    draws.map(|mutant| mutant.judged(good, differs)).find(|mutant| mutant.is_harmful)
}

fn is_between_sites(old: &Handling, new: &Handling) -> bool {
    matches!((old, new), (Handling::Site { .. }, Handling::Site { .. }))
}

fn call_site_range(good: &Good, random: &mut Random) -> Option<Mutant> {
    exception_mutant(good, random, |old, new| !is_between_sites(old, new))
}

/// A wrong pad, or wrong actions at the right one.
fn landing_pad(good: &Good, random: &mut Random) -> Option<Mutant> {
    exception_mutant(good, random, is_between_sites)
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
    Mutant::at(good, site, &jump, is_reached_inside(site))
}

/// Spoils a retargeted branch, or retargets a call that was left alone.
fn retargeted_old_call(good: &Good, random: &mut Random) -> Option<Mutant> {
    if random.within(0..2) == 0 && !good.retargeted.is_empty() {
        return retarget(good, *random.pick(&good.retargeted)?, random);
    }
    let is_whole = |call: &&Instruction| good.patches.iter().all(|it| it.ip().abs_diff(call.ip()) >= 5);
    let call = random.pick(good.old_code.iter().filter(|it| it.is_call_near()).filter(is_whole))?;
    let wrong = *random.pick(good.origins.keys())?;
    aim(good, call, wrong, good.meaning(wrong) != good.meaning(call.near_branch_target()))
}

fn search_table(good: &Good, random: &mut Random) -> Option<Mutant> {
    let segment = good.output.segments.iter().find(|it| it.p_type == elf::PT_GNU_EH_FRAME)?;
    Mutant::flip_bit_in(
        good,
        segment.p_vaddr..segment.p_vaddr + 12 + 8 * good.output.unwind.fdes.len() as u64,
        random,
        true,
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
        1 => return Mutant::flip_bit_in(good, good.output.section(".dynamic")?.range(), random, true),
        2 => field(index, offset_of!(Segment, p_type)),
        3 => field(index, offset_of!(Segment, p_vaddr)) + random.within(0..3) as usize,
        _ => {
            let mapped = (0..segments.len())
                .filter(|&it| [elf::PT_LOAD, elf::PT_GNU_STACK].contains(&segments[it].p_type));
            let offset = field(random.pick(mapped)?, offset_of!(Segment, p_flags));
            return Some(Mutant::new(offset, &[7], true));
        }
    };
    Some(Mutant::flip_bit(good, offset, random, true))
}

/// Any byte of a section or of the headers. Those in the input's data and PLT are known to matter.
fn any_byte(good: &Good, random: &mut Random) -> Option<Mutant> {
    let header = good.output.header;
    let (range, is_harmful) = match random.within(0..4) {
        0 => (
            0..header.e_phoff.get(LE) + u64::from(header.e_phnum.get(LE) * header.e_phentsize.get(LE)),
            false,
        ),
        1 => (header.e_shoff.get(LE)..good.output.bytes.len() as u64, false),
        _ => {
            let section = random.pick(good.output.sections.iter().filter(|it| !it.data.is_empty()))?;
            let matters = [&b".rodata"[..], b".data", b".plt", b".gcc_except_table"].contains(&section.name);
            (section.header.sh_offset..section.header.sh_offset + section.header.sh_size, matters)
        }
    };
    Some(Mutant::flip_bit(good, random.within(range) as usize, random, is_harmful))
}
