//! Decoded code, in straight runs that count their own executions.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};
use rustc_hash::FxHashMap;

/// The bytes that are decoded for one run, at most.
const WINDOW: usize = 256;
const LONGEST_INSTRUCTION: usize = 15;

/// An index into [`Code::runs`].
pub type RunId = u32;

/// Instructions up to and including a transfer of control. Runs may overlap.
pub struct Run {
    pub start: u64,
    /// Its place in [`Code::instructions`]; never empty.
    pub instructions: Range<u32>,
    /// How often its last instruction went on to the next one, and how often elsewhere.
    pub exits: [u64; 2],
    /// The runs that came next, the last time that each exit was used. They are only hints.
    pub successors: [RunId; 2],
    /// Whether the targets of its last instruction are counted apart, since they do not follow from its bytes.
    pub is_noted: bool,
}

#[derive(Default)]
pub struct Code {
    pub runs: Vec<Run>,
    pub instructions: Vec<Instruction>,
    by_start: FxHashMap<u64, RunId>,
}

impl Code {
    /// The run at `start`, which may be `hint`. `read` fills a buffer with its bytes and returns their number.
    #[inline]
    pub fn run_at(
        &mut self,
        start: u64,
        hint: RunId,
        read: impl FnOnce(&mut [u8]) -> usize,
    ) -> Option<RunId> {
        if self.runs.get(hint as usize).is_some_and(|run| run.start == start) {
            return Some(hint);
        }
        if let Some(&id) = self.by_start.get(&start) {
            return Some(id);
        }
        let mut bytes = [0; WINDOW];
        // The process may have gone, which says nothing about this code in others.
        let size = Some(read(&mut bytes)).filter(|&size| size > 0)?;
        let (mut decoder, first) = (decoder(&bytes[..size], start), self.instructions.len() as u32);
        loop {
            let instruction = decoder.decode();
            self.instructions.push(instruction);
            if !goes_on(&instruction) || decoder.position() + LONGEST_INSTRUCTION > WINDOW {
                break;
            }
        }
        let (id, instructions) = (self.runs.len() as RunId, first..self.instructions.len() as u32);
        self.runs.push(Run { start, instructions, exits: [0; 2], successors: [0; 2], is_noted: false });
        self.by_start.insert(start, id);
        Some(id)
    }

    #[inline]
    pub fn body(&self, run: &Run) -> &[Instruction] {
        &self.instructions[run.instructions.start as usize..run.instructions.end as usize]
    }

    pub fn clear(&mut self) {
        self.runs.clear();
        self.instructions.clear();
        self.by_start.clear();
    }
}

pub fn decoder(bytes: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, address, DecoderOptions::NONE)
}

/// Whether the next instruction runs after this one, and nothing else in between.
#[inline]
pub fn goes_on(instruction: &Instruction) -> bool {
    instruction.flow_control() == FlowControl::Next && instruction.mnemonic() != Mnemonic::Hlt
}
