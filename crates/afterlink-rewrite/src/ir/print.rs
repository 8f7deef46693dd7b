//! The IR as text.
//!
//! ```text
//! b0: sum, 1000 runs, entry
//!     test rdi, rdi                   ; sum, cfa r7+8
//!     if Equal b2 (10) else b1 (990)  ; sum+0x3
//! ```
//!
//! A comment gives the origin, with `~` if it is synthetic, and the frame state wherever that changes. One
//! before a block's nodes says where the copy has the original's values, if they are not at home.

use std::fmt::{self, Write};

use afterlink_arch::Register;
use afterlink_elf::InputAddress;
use afterlink_elf::unwind::Cfa;

use super::{BlockId, Body, Difference, Edge, FrameState, Holder, Op, Origin, Target, Terminator};

/// Where comments start.
const CODE_WIDTH: usize = 44;

impl Body<'_, '_> {
    /// Appends the text of `blocks` to `out`.
    pub fn print_blocks(&self, blocks: &[BlockId], out: &mut String) -> fmt::Result {
        for &id in blocks {
            let block = &self.blocks[id];
            write!(out, "{id}: {}, {} runs", self.place(block.origin), block.count)?;
            if self.entry_points.iter().any(|entry| entry.from_original == id) {
                out.push_str(", entry");
            }
            out.push('\n');
            if let Some(difference) = block.origin.difference {
                writeln!(out, "    ; {}", self.difference(&self.differences[difference]))?;
            }
            let nodes = block
                .nodes
                .iter()
                .filter(|node| !matches!(node.op, Op::Discard(_)))
                .map(|node| (self.op(&node.op), node.origin, node.frame));
            let exit = (self.terminator(block.exit.terminator), block.exit.origin, block.exit.frame);
            let mut state = String::new();
            for (text, origin, frame) in nodes.chain([exit]) {
                let mark = if origin.is_synthetic { "~" } else { "" };
                write!(out, "    {text:CODE_WIDTH$}; {mark}{}", self.place(origin))?;
                if std::mem::replace(&mut state, self.frame(frame)) != state {
                    out.push_str(&state);
                }
                out.push('\n');
            }
        }
        Ok(())
    }

    /// Appends the text of the private tables to `out`.
    pub fn print_tables(&self, out: &mut String) -> fmt::Result {
        for (id, table) in self.tables.with_ids() {
            let entries: Vec<String> = table.entries.iter().map(|&entry| self.target_name(entry)).collect();
            writeln!(out, "{id}: {}", entries.join(", "))?;
        }
        Ok(())
    }

    fn op(&self, op: &Op) -> String {
        let name = |register: Register| self.function.program.abi.register_names[register.index()];
        match *op {
            Op::Original(instruction) => instruction.to_string(),
            Op::Changed(instruction) => format!("{} (changed)", &*instruction),
            Op::Removed => "(removed)".into(),
            Op::Nop => "nop".into(),
            Op::Padding(size) => format!("{size} bytes of nop"),
            Op::Discard(_) => "(discard)".into(),
            Op::Call(target) | Op::LateCall(target, _) => format!("call {}", self.target_name(target)),
            Op::CallThrough(slot) => format!("call through {}", self.slot(slot)),
            Op::JumpThrough(slot) => format!("jump through {}", self.slot(slot)),
            Op::LoadAddress(register, target) => format!("{} = {}", name(register), self.target_name(target)),
            Op::Compare(register, value) => format!("compare {}, {value}", name(register)),
            Op::CompareCallee(call, callee) => format!("compare ({}), {}", &*call, self.address(callee)),
            Op::Guard(index, limit) => format!("guard {} < {limit}", name(index)),
            Op::NearGuard(index, limit, exit) => format!("guard {} < {limit} else {exit}", name(index)),
            Op::LoadEntry(load, table) => format!("{} from {table}", &*load),
            Op::Count(counter, 0) => format!("count {counter}"),
            Op::Count(counter, _) => format!("count {counter}, keeping flags"),
            Op::Enter => "enter".into(),
            Op::Record(branch) => format!("record ({})", &*branch),
        }
    }

    fn terminator(&self, terminator: Terminator) -> String {
        let edge = |edge: Edge| format!("{} ({})", self.target_name(edge.target), edge.count);
        match terminator {
            Terminator::Unreachable => "unreachable".into(),
            Terminator::Jump(next) => format!("goto {}", edge(next)),
            Terminator::Branch { condition, taken, fall } => {
                format!("if {condition:?} {} else {}", edge(taken), edge(fall))
            }
            Terminator::Switch(table) => format!("switch {table}"),
            Terminator::Return => "return".into(),
            Terminator::Leave => "leave".into(),
        }
    }

    fn target_name(&self, target: Target) -> String {
        match target {
            Target::Block(block) => block.to_string(),
            Target::Entry(address) | Target::Pointer(address) => self.address(address),
            Target::Original(address) => format!("original {}", self.address(address)),
            Target::Resume(function, block) => format!("{block} of {}", self.address(function)),
            Target::Table(table) => table.to_string(),
            Target::Counter(counter) => counter.to_string(),
            Target::EnterHook | Target::RecordHook | Target::CountHook => format!("{target:?}"),
        }
    }

    /// Each place of the original whose value is not at home, with its holder in the copy.
    fn difference(&self, difference: &Difference) -> String {
        let abi = self.function.program.abi;
        let name = |register: Register| abi.register_names[register.index()];
        let address = |offset: i32| format!("{}{offset:+}", name(abi.stack_pointer));
        let holder = |holder| match holder {
            Holder::Register(register) => name(register).into(),
            Holder::Low(register) => format!("low {}", name(register)),
            Holder::Slot(offset) => format!("[{}]", address(offset)),
            Holder::Constant(value) => format!("{}", value as i64),
            Holder::StackAddress(offset) => address(offset),
            Holder::ReturnAddress(call) => format!("return address {call}"),
            Holder::Garbage => "garbage".into(),
            Holder::Nothing => "dead".into(),
        };
        let places = difference.places.iter().map(|it| format!("{} = {}", holder(it.0.home()), holder(it.1)));
        let top = format!("{} = {}", name(abi.stack_pointer), address(difference.top));
        let flags = difference.has_other_flags.then(|| "flags = dead".into());
        [top].into_iter().chain(places).chain(flags).collect::<Vec<_>>().join(", ")
    }

    fn frame(&self, frame: FrameState) -> String {
        let cfa = frame.rule.map(|rule| match self.rules[rule].cfa {
            Cfa::Register(register, offset) => format!(", cfa r{register}{offset:+}"),
            Cfa::Expression(_) => ", cfa by expression".into(),
        });
        let pad = self.original_pad(frame).map(|pad| format!(", pad {}", self.address(pad)));
        cfa.into_iter().chain(pad).collect()
    }

    fn place(&self, origin: Origin) -> String {
        match origin.inlined {
            Some(site) => {
                format!("{} in {}", self.address(origin.address), self.place(self.inlines[site].call))
            }
            None => self.address(origin.address),
        }
    }

    fn slot(&self, slot: InputAddress) -> String {
        let name = self.function.program.binary.imported_name(slot.0);
        name.map_or_else(|| format!("{slot:?}"), |name| name.escape_ascii().to_string())
    }

    /// As an offset from its function's symbol, if that has one.
    fn address(&self, address: InputAddress) -> String {
        let program = self.function.program;
        let start = program.region_at(address.0).map(|region| region.range.start);
        match start
            .and_then(|start| Some((program.binary.symbols_at(start).first()?.name, address.0 - start)))
        {
            Some((name, 0)) => name.escape_ascii().to_string(),
            Some((name, offset)) => format!("{}+{offset:#x}", name.escape_ascii()),
            None => format!("{address:?}"),
        }
    }
}
