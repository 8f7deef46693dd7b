//! A good output, taken apart just enough to corrupt it and to tell which corruptions change its meaning.

use std::collections::BTreeMap;

use afterlink_binary::Binary;
use afterlink_binary::map::{self, CODE_SECTION, MAP_SECTION};
use afterlink_binary::unwind::{Action, ExceptionTable};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, Register};

pub struct Good<'a> {
    pub input: &'a Binary<'a>,
    pub output: &'a Binary<'a>,
    /// Each piece's origin, by its start.
    pub origins: BTreeMap<u64, u64>,
    /// The new code, without `nop`s and filler.
    pub code: Vec<Instruction>,
    /// The jumps written over old code, and the old calls that lead to new code, as they are in the output.
    pub patches: Vec<Instruction>,
    pub retargeted: Vec<Instruction>,
    /// The input's instructions.
    pub old_code: Vec<Instruction>,
}

/// What becomes of an exception in a call.
#[derive(PartialEq)]
pub enum Handling {
    NoTable,
    Terminate,
    Site { pad: Option<u64>, actions: Option<Vec<Action>> },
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
        Self { input, output, origins, code, patches, retargeted, old_code }
    }

    /// The first original instruction that does work after arriving at the output's `address`. An address
    /// within a piece stands for itself, and so differs from all others.
    pub fn meaning(&self, address: u64) -> u64 {
        let mut address = self.origins.get(&address).copied().unwrap_or(address);
        for _ in 0..100 {
            let instruction = decode(self.input, address);
            if is_idle(&instruction) {
                address = instruction.next_ip();
            } else if instruction.is_jmp_short_or_near() {
                address = instruction.near_branch_target();
            }
        }
        address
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
    fn calls(&self) -> impl Iterator<Item = &Instruction> {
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
            decode(self.input, self.meaning(exit.near_branch_target())),
        ];
        let index = compare.op0_register();
        (index != Register::None && loads.iter().all(|it| it.memory_index() == index)).then_some(loads)
    }

    /// Where the new and the old load lead for `index`. The base is that of the nearest `lea` before the old one.
    pub fn table_targets(&self, [new, old]: [Instruction; 2], index: u64) -> Option<(u64, u64)> {
        let sets_base = |it: &&Instruction| {
            it.ip() < old.ip() && it.op0_register() == old.memory_base() && it.mnemonic() == Mnemonic::Lea
        };
        let base = self.old_code.iter().rfind(sets_base).map_or(0, Instruction::memory_displacement64);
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

fn decode(binary: &Binary, address: u64) -> Instruction {
    decoder(binary, address).decode()
}

fn decode_section(binary: &Binary, name: &str) -> Vec<Instruction> {
    let range = binary.section(name).unwrap().range();
    decoder(binary, range.start).into_iter().take_while(|it| it.ip() < range.end).collect()
}
