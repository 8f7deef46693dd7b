//! Runs random instructions on the symbolic machine and on this processor, and compares the results.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use iced_x86::{Decoder, Encoder, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use memmap2::MmapMut;

use super::{Kind, execute, kind, uninterpreted};
use crate::processor::members;
use crate::symbolic::{Constant, Image, Machine, Op, Term, Terms, WORD};
use crate::x86_64::registers::{AF, CF, FLAGS, GENERAL, OF, PF, RSP, SF, ZF, number, set_of};

/// The words on each side of the stack pointer that instructions may touch.
const HALF_STACK: usize = 12;
/// Where `rflags` has each flag.
const FLAG_BITS: [(usize, u32); 6] = [(CF, 0), (PF, 2), (AF, 4), (ZF, 6), (SF, 7), (OF, 11)];

struct Random(u64);

impl Random {
    /// SplitMix64.
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// Mostly a value at which a carry or a sign changes.
    fn operand(&mut self) -> u64 {
        let near = [0, 1 << 7, 1 << 8, 1 << 15, 1 << 16, 1 << 31, 1 << 32, 1 << 63u64];
        match self.next() % 3 {
            0 => self.next(),
            _ => u64::wrapping_add(near[self.next() as usize % near.len()], self.next() % 3).wrapping_sub(1),
        }
    }

    /// One that is `wanted`, and keeps to the registers and the words around the stack pointer.
    fn instruction(&mut self, wanted: impl Fn(&Instruction) -> bool) -> Instruction {
        loop {
            let prefix: &[u8] = [&[][..], &[], &[0x66], &[0x67]][self.next() as usize % 4];
            let rex = [0x40 | self.next() as u8 & 0xf];
            let opcode = [0x0f, self.next() as u8, self.next() as u8];
            let rest = [self.operand(), self.operand()].map(u64::to_le_bytes);
            let (rex, opcode) = (&rex[self.next() as usize % 2..], &opcode[self.next() as usize % 2..]);
            let mut it = Decoder::new(64, &[prefix, rex, opcode, rest.as_flattened()].concat(), 0).decode();
            let mut registers = (0..it.op_count()).map(|index| it.op_register(index));
            if registers.any(|it| set_of(it) == 1 << RSP || (it != Register::None && !it.is_gpr()))
                || !wanted(&it)
            {
                continue;
            }
            if it.mnemonic() == Mnemonic::Lea {
                if it.is_ip_rel_memory_operand() || set_of(it.memory_base()) == 1 << RSP {
                    continue;
                }
            } else if (0..it.op_count()).any(|index| it.op_kind(index) == OpKind::Memory) {
                it.set_segment_prefix(Register::None);
                it.set_memory_base(Register::RSP);
                it.set_memory_index(Register::None);
                it.set_memory_index_scale(1);
                it.set_memory_displ_size(1);
                it.set_memory_displacement64((self.next() % 32).wrapping_sub(16));
            }
            if Encoder::new(64).encode(&it, 0).is_ok() {
                return it;
            }
        }
    }

    fn state(&mut self) -> State {
        let mut registers: [u64; PF + 1] = std::array::from_fn(|_| self.operand());
        for flag in members(FLAGS) {
            registers[flag] = self.next() & 1;
        }
        registers[RSP] = 0;
        State { registers, stack: std::array::from_fn(|_| self.operand()) }
    }
}

/// The stack pointer counts from the middle of the stack.
#[derive(Clone, Copy)]
struct State {
    registers: [u64; PF + 1],
    stack: [u64; 2 * HALF_STACK],
}

fn run_natively(instructions: &[Instruction], state: &State) -> State {
    // The general registers by their encoding, the flags, the caller's stack pointer, and the stack.
    let mut memory = [0u64; 18 + 2 * HALF_STACK];
    let dwarf = |encoding: usize| number(Register::RAX + encoding as u32).unwrap();
    for (encoding, word) in memory[..16].iter_mut().enumerate() {
        *word = state.registers[dwarf(encoding)];
    }
    memory[16] = FLAG_BITS.iter().map(|&(flag, bit)| state.registers[flag] << bit).sum();
    memory[18..].copy_from_slice(&state.stack);
    let start = memory.as_mut_ptr() as u64;
    let at =
        |opcode: u8, word: usize| [&[0x48, opcode][..], &(start + 8 * word as u64).to_le_bytes()].concat();
    let (load_rax, store_rax, set_rsp, rsp_to_rax) = (0xa1, 0xa3, 0xbc, [0x48, 0x89, 0xe0]);
    let push = |encoding: u8| [0x40 | encoding >> 3, 0x50 | encoding & 7];
    let pop = |encoding: u8| [0x40 | encoding >> 3, 0x58 | encoding & 7];
    let callee_saved = [3, 5, 12, 13, 14, 15];

    let mut code: Vec<u8> = callee_saved.into_iter().flat_map(push).collect();
    code.extend([&rsp_to_rax[..], &at(store_rax, 17), &at(set_rsp, 0)].concat());
    // In the place of `rsp`, `rbp` is popped twice.
    code.extend((0..16).flat_map(|encoding| pop(if encoding == 4 { 5 } else { encoding })));
    code.extend([&[0x9d][..], &at(set_rsp, 18 + HALF_STACK)].concat());
    let mut encoder = Encoder::new(64);
    for instruction in instructions {
        encoder.encode(instruction, 0).unwrap();
    }
    code.extend(encoder.take_buffer());
    code.extend([&at(store_rax, 0)[..], &rsp_to_rax, &at(set_rsp, 17), &[0x9c]].concat());
    code.extend((1..16).rev().flat_map(|encoding| push(if encoding == 4 { 0 } else { encoding })));
    code.extend([&at(load_rax, 17)[..], &[0x48, 0x89, 0xc4]].concat());
    code.extend(callee_saved.into_iter().rev().flat_map(pop).chain([0xc3]));

    let mut page = MmapMut::map_anon(code.len()).unwrap();
    page.copy_from_slice(&code);
    let page = page.make_exec().unwrap();
    // SAFETY: the code keeps the ABI's registers, and touches only `memory`, whose address was exposed to it.
    unsafe { std::mem::transmute::<*const u8, extern "C" fn()>(page.as_ptr())() };

    let mut result = *state;
    for (encoding, &word) in memory[..16].iter().enumerate() {
        result.registers[dwarf(encoding)] = word;
    }
    result.registers[RSP] = memory[4].wrapping_sub(start + 8 * (18 + HALF_STACK) as u64);
    for (flag, bit) in FLAG_BITS {
        result.registers[flag] = memory[16] >> bit & 1;
    }
    result.stack.copy_from_slice(&memory[18..]);
    result
}

struct NoFile;

impl Image for NoFile {
    fn is_fixed(&self) -> bool {
        true
    }

    fn constant(&self, _: u64, _: u8) -> Option<Constant> {
        None
    }

    fn is_read_only(&self, _: Range<u64>) -> bool {
        false
    }

    fn is_linker_slot(&self, _: u64) -> bool {
        false
    }

    fn is_counter(&self, _: u64) -> bool {
        false
    }
}

/// Runs the instructions on symbols, and only then gives the symbols their values, so that the rules that simplify
/// terms are tested too. Returns the term for each register, flag and word, with the processor's value.
fn run_both(machine: &mut Machine, instructions: &[Instruction], state: &State) -> Vec<(Term, u64)> {
    machine.reset(RSP, 128);
    let offsets = || (0..2 * HALF_STACK as i64).map(|word| (word - HALF_STACK as i64) * WORD);
    let parts = |machine: &mut Machine| {
        let mut parts: Vec<Term> = members(GENERAL | FLAGS).map(|register| machine.get(register)).collect();
        parts.extend(offsets().map(|offset| machine.stack.slot(&mut machine.terms, offset).values[0]));
        parts
    };
    let symbols = parts(machine);
    let mut factory = InstructionInfoFactory::new();
    for instruction in instructions {
        execute(instruction, &mut factory, machine);
    }
    assert!(!machine.diverged, "{instructions:?} had an event");
    let results = parts(machine);
    for (symbol, value) in symbols.into_iter().zip(state.registers.into_iter().chain(state.stack)) {
        let condition = machine.terms.with_constant(Op::Equal, symbol, value);
        machine.facts.assume(&mut machine.terms, condition, true);
    }
    let native = run_natively(instructions, state);
    let values = native.registers.into_iter().chain(native.stack);
    results.into_iter().map(|term| machine.simplify(term)).zip(values).collect()
}

#[test]
fn instructions_with_a_meaning_compute_what_the_processor_does() {
    let has_meaning = |it: &Instruction| {
        kind(it).is_some_and(|it| it != Kind::Transfer) && it.mnemonic() != Mnemonic::Leave
    };
    let (mut random, mut machine, mut tested) = (Random(1), Machine::new(&NoFile), BTreeSet::new());
    for round in 0..6000 {
        let instructions: Vec<_> = (0..=round % 4).map(|_| random.instruction(has_meaning)).collect();
        let text: Vec<String> = instructions.iter().map(ToString::to_string).collect();
        for (part, (term, native)) in
            run_both(&mut machine, &instructions, &random.state()).into_iter().enumerate()
        {
            match machine.terms.as_constant(term) {
                Some(value) => assert_eq!(value, native, "part {part} after {text:?}"),
                // Some flags are uninterpreted, and a later instruction may read them.
                None => assert!(text.len() > 1 || FLAGS & 1 << part != 0, "part {part} after {text:?}"),
            }
        }
        tested.extend(instructions.iter().map(Instruction::mnemonic));
    }
    // All but the branches and `leave`.
    assert_eq!(tested.len(), 55, "{tested:?}");
}

/// The term as text, which outlasts it.
fn spell(terms: &Terms, term: Term) -> String {
    match terms.node(term) {
        (op @ (Op::Constant(_) | Op::Symbol), _) => format!("{op:?}"),
        (op, arguments) => format!("{op:?}({})", arguments.map(|it| spell(terms, it)).join(" ")),
    }
}

#[test]
fn uninterpreted_results_depend_on_nothing_but_what_they_read() {
    // The processor may lack newer instructions.
    let is_old = |it: &Instruction| {
        it.encoding() == iced_x86::EncodingKind::Legacy && it.mnemonic() != Mnemonic::Popcnt
    };
    let is_wanted = |it: &Instruction| kind(it).is_none() && uninterpreted::is_pure(it) && is_old(it);
    let (mut random, mut repeated) = (Random(2), 0);
    for _ in 0..600 {
        let (instruction, mut state) = (random.instruction(is_wanted), random.state());
        let (mut machine, mut values) = (Machine::new(&NoFile), HashMap::new());
        let undefined = crate::x86_64::registers::flag_set(instruction.rflags_undefined());
        for _ in 0..6 {
            for (part, (term, native)) in
                run_both(&mut machine, &[instruction], &state).into_iter().enumerate()
            {
                if undefined & 1 << part == 0 {
                    let text = spell(&machine.terms, term);
                    let earlier =
                        machine.terms.as_constant(term).or_else(|| values.insert(text.clone(), native));
                    repeated += usize::from(earlier.is_some() && values.contains_key(&text));
                    assert_eq!(earlier.unwrap_or(native), native, "part {part} after {instruction}");
                }
            }
            let other = random.state();
            for register in members((GENERAL | FLAGS) & random.next()) {
                state.registers[register] = other.registers[register];
            }
        }
    }
    assert!(repeated > 1000, "{repeated}");
}
