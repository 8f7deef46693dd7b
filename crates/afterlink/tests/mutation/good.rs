//! A good output, taken apart just enough to corrupt it and to tell which corruptions change its meaning.

use std::collections::BTreeMap;
use std::ops::Range;

use afterlink_elf::Binary;
use afterlink_elf::map::{self, CODE_SECTION, MAP_SECTION};
use afterlink_elf::unwind::{Action, ExceptionTable};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

use crate::lockstep::{Pair, pairs};

/// An address of the input, and where the inlined call that it runs for returns to.
pub type Position = (u64, Option<u64>);

pub struct Good<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    /// Each piece's origin, by its start.
    pub origins: BTreeMap<u64, u64>,
    /// The return address of each inlined piece's call, by the piece's start.
    pub returns: BTreeMap<u64, u64>,
    /// The input's functions, with the targets of inner branches made relative.
    pub functions: Vec<(Range<u64>, Vec<Instruction>)>,
    /// The new code, without `nop`s and filler.
    pub code: Vec<Instruction>,
    /// The jumps written over old code, and the old calls that lead to new code, as they are in the output.
    pub patches: Vec<Instruction>,
    pub retargeted: Vec<Instruction>,
    /// The input's instructions.
    pub old_code: Vec<Instruction>,
    pub pairs: Vec<Pair>,
}

/// What becomes of an exception in a call.
#[derive(PartialEq)]
pub enum Handling {
    NoTable,
    Terminate,
    Site { pad: Option<Position>, actions: Option<Vec<Action>> },
}

impl<'a> Good<'a> {
    pub fn new(input: &'a Binary<'a>, output: &'a Binary<'a>) -> Self {
        let pieces = map::decode(output.section(MAP_SECTION).unwrap().data).unwrap();
        let mut code = decode_section(output, CODE_SECTION);
        code.retain(|it| !is_idle(it) && it.mnemonic() != Mnemonic::Int3);
        let old_code = decode_section(input, ".text");
        let origins: BTreeMap<_, _> = pieces.iter().map(|piece| (piece.start, piece.origin)).collect();
        let (mut patches, mut retargeted) = (Vec::<Instruction>::new(), Vec::new());
        for new in old_code.iter().map(|old| decode(output, old.ip())) {
            let is_covered = patches.last().is_some_and(|patch| patch.next_ip() > new.ip());
            if origins.contains_key(&new.near_branch_target()) && !is_covered {
                if new.is_jmp_near() { &mut patches } else { &mut retargeted }.push(new);
            }
        }
        let returns =
            pieces.iter().filter_map(|it| Some((it.start, decode(input, it.inlined_at?.get()).next_ip())));
        let functions =
            input.unwind.fdes.iter().map(|fde| (fde.range.clone(), body(input, &fde.range))).collect();
        let returns = returns.collect();
        let good = Self {
            input,
            output,
            origins,
            returns,
            functions,
            code,
            patches,
            retargeted,
            old_code,
            pairs: Vec::new(),
        };
        Self { pairs: pairs(&good), ..good }
    }

    /// What arriving at the output's `address` stands for. An address within a piece stands for itself, and so
    /// differs from all others.
    pub fn position(&self, address: u64) -> Position {
        (self.origins.get(&address).copied().unwrap_or(address), self.returns.get(&address).copied())
    }

    /// The first position from `position` on whose instruction does work.
    pub fn settle(&self, mut position: Position) -> Position {
        for _ in 0..100 {
            let instruction = decode(self.input, position.0);
            position = match position.1 {
                _ if is_idle(&instruction) => (instruction.next_ip(), position.1),
                _ if instruction.is_jmp_short_or_near() => (instruction.near_branch_target(), position.1),
                None if instruction.is_call_near() => {
                    (instruction.near_branch_target(), Some(instruction.next_ip()))
                }
                Some(after) if instruction.mnemonic() == Mnemonic::Ret => (after, None),
                _ => break,
            };
        }
        position
    }

    /// The first work after arriving at the output's `address`. Equal functions count as the first of them.
    pub fn meaning(&self, address: u64) -> Position {
        let in_first = |address: u64| {
            let (range, body) = self.functions.iter().find(|(range, _)| range.contains(&address))?;
            let (first, _) = self.functions.iter().find(|(_, other)| other == body)?;
            Some(first.start + (address - range.start))
        };
        let (address, after) = self.settle(self.position(address));
        (in_first(address).unwrap_or(address), after.map(|it| in_first(it).unwrap_or(it)))
    }

    /// The addresses of the piece that holds `address`.
    pub fn piece_at(&self, address: u64) -> Range<u64> {
        let start = self.origins.range(..=address).next_back().map_or(0, |(&start, _)| start);
        let end = self.origins.range(address + 1..).next().map(|(&start, _)| start);
        start..end.unwrap_or_else(|| self.output.section(CODE_SECTION).unwrap().range().end)
    }

    /// The new code within `range`, without `nop`s and filler.
    pub fn code_in(&self, range: Range<u64>) -> &[Instruction] {
        let [start, end] =
            [range.start, range.end].map(|bound| self.code.partition_point(|it| it.ip() < bound));
        &self.code[start..end]
    }

    /// The frame rule of `binary` at each copied call and return, as text. Added instructions have some freedom.
    pub fn rules(&self, binary: &Binary) -> Vec<Option<String>> {
        let rule_at = |address| {
            let rows = binary.unwind.rows(binary.unwind.fde_at(address)?)?;
            rows.into_iter().rfind(|row| row.start <= address).map(|row| format!("{:?}", row.rule))
        };
        let returns = self.code.iter().filter(|it| it.flow_control() == FlowControl::Return);
        self.calls().chain(returns).map(|it| rule_at(it.next_ip() - 1)).collect()
    }

    /// How `binary` handles an exception in each copied call.
    pub fn handlings(&self, binary: &Binary) -> Vec<Handling> {
        let handling_at = |address| {
            let table = binary.unwind.fde_at(address).and_then(|fde| ExceptionTable::read(binary, fde));
            table.map_or(Handling::NoTable, |table| {
                table.site_at(address).map_or(Handling::Terminate, |site| Handling::Site {
                    pad: site.landing_pad.map(|pad| self.meaning(pad)),
                    actions: table.actions(site.action),
                })
            })
        };
        self.calls().map(|call| handling_at(call.next_ip() - 1)).collect()
    }

    /// The copied calls, without those of probes.
    pub fn calls(&self) -> impl Iterator<Item = &Instruction> {
        let calls = self.code.iter().filter(|it| it.mnemonic() == Mnemonic::Call);
        calls.filter(|call| !self.calls_runtime(call))
    }

    pub fn calls_runtime(&self, instruction: &Instruction) -> bool {
        let runtime = self.output.section(map::RUNTIME_SECTION);
        runtime.is_some_and(|it| it.range().contains(&instruction.near_branch_target()))
    }

    /// Whether the instruction only serves the profile, so that the program does the same without it.
    pub fn only_counts(&self, instruction: &Instruction) -> bool {
        let counters = self.output.section(map::COUNTER_SECTION).map_or(0..0, |it| it.range());
        counters.contains(&instruction.memory_displacement64())
            || self.calls_runtime(instruction)
            || self.calls_runtime(&decode(self.output, instruction.next_ip()))
    }

    /// The new and the old load, if the instruction is the `cmp` of `cmp index, bound; jae old_load; new_load`.
    pub fn guarded_loads(&self, compare: &Instruction) -> Option<[Instruction; 2]> {
        let exit = decode(self.output, compare.next_ip());
        if (compare.mnemonic(), exit.mnemonic()) != (Mnemonic::Cmp, Mnemonic::Jae) {
            return None;
        }
        let loads = [
            decode(self.output, exit.next_ip()),
            decode(self.input, self.meaning(exit.near_branch_target()).0),
        ];
        let index = compare.op0_register();
        (index != Register::None && loads.iter().all(|it| it.memory_index() == index)).then_some(loads)
    }

    /// The base of the original's `load`, going by the nearest `lea` before it.
    fn table_base(&self, load: &Instruction) -> u64 {
        let sets_base = |it: &&Instruction| {
            it.ip() < load.ip() && it.op0_register() == load.memory_base() && it.mnemonic() == Mnemonic::Lea
        };
        self.old_code.iter().rfind(sets_base).map_or(0, Instruction::memory_displacement64)
    }

    /// Where the new and the old load lead for `index`.
    pub fn table_targets(&self, [new, old]: [Instruction; 2], index: u64) -> Option<(u64, u64)> {
        let base = self.table_base(&old);
        let target = |binary: &Binary, load: Instruction, anchor: u64| {
            let scale = u64::from(load.memory_index_scale());
            let entry = base.wrapping_add(load.memory_displacement64()) + index * scale;
            let offset = i32::from_le_bytes(*binary.bytes_from(entry).first_chunk()?);
            if scale == 8 {
                binary.constant_pointer(entry)
            } else {
                Some(anchor.wrapping_add_signed(offset.into()))
            }
        };
        let anchor =
            if old.memory_index_scale() == 8 { self.input.constant_pointer(base).unwrap_or(0) } else { base };
        target(self.output, new, anchor).zip(target(self.input, old, base))
    }
}

fn is_idle(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Endbr64)
}

pub fn decoder<'a>(binary: &Binary<'a>, address: u64) -> Decoder<'a> {
    Decoder::with_ip(64, binary.bytes_from(address), address, DecoderOptions::NONE)
}

pub fn decode(binary: &Binary, address: u64) -> Instruction {
    decoder(binary, address).decode()
}

fn decode_range(binary: &Binary, range: &Range<u64>) -> Vec<Instruction> {
    decoder(binary, range.start).into_iter().take_while(|it| it.ip() < range.end).collect()
}

fn decode_section(binary: &Binary, name: &str) -> Vec<Instruction> {
    decode_range(binary, &binary.section(name).unwrap().range())
}

fn body(binary: &Binary, range: &Range<u64>) -> Vec<Instruction> {
    let mut body = decode_range(binary, range);
    for branch in body.iter_mut().filter(|it| range.contains(&it.near_branch_target())) {
        branch.set_near_branch64(branch.near_branch64() - range.start);
    }
    body
}
