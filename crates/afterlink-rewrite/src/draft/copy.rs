//! Copies blocks into a draft. Bytes are kept as they are, but for branches and RIP-relative fields.

use afterlink_analysis::Function;
use afterlink_analysis::function::{BlockId, End};
use afterlink_analysis::x86::{self, Control, Instruction, JUMP_SIZE};
use afterlink_flow::Cfg;

use super::{Door, Draft, Edge, Exit, Form, PieceId, Target};

pub(crate) const CALL: u8 = 0xe8;
const NOP: u8 = 0x90;
const CALL_THROUGH_SLOT: [u8; 2] = [0xff, 0x15];
const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];

/// The condition of a conditional jump, as its opcode holds it.
fn condition(jump: &Instruction) -> u8 {
    jump.condition_code() as u8 - iced_x86::ConditionCode::o as u8
}

impl<'f, 'a> Draft<'f, 'a> {
    /// A draft of all the code that the entries lead to.
    pub fn of_all(function: &'f Function<'a>, cfg: &Cfg) -> Self {
        let mut copied = vec![false; function.blocks.len()];
        cfg.reverse_postorder()
            .into_iter()
            .for_each(|block| copied[block as usize] = function.block(block).is_code());
        Self::new(function, copied)
    }

    /// A draft of the blocks that `wanted` marks, and of those that their patches would cover.
    pub fn of_some(function: &'f Function<'a>, mut wanted: Vec<bool>) -> Self {
        wanted.iter_mut().zip(&function.blocks).for_each(|(wanted, block)| *wanted &= block.is_code());
        let called = function.entries.iter().filter(|entry| entry.is_called).map(|entry| entry.block);
        for door in called.chain(patchable_labels(function)) {
            if let Some(site) =
                Some(door).filter(|&door| wanted[door as usize]).and_then(|door| function.patch_site(door))
            {
                let covered = (site..site + JUMP_SIZE).filter_map(|address| function.block_at(address));
                covered.for_each(|block| wanted[block as usize] = true);
            }
        }
        Self::new(function, wanted)
    }

    /// Lets control into every copied entry, landing pad and patchable label with no code in between.
    pub fn add_plain_doors(&mut self) {
        let function = self.function;
        for entry in function.entries.iter().filter(|entry| self.copied[entry.block as usize]) {
            self.landing_pads.push((entry.block, Target::Piece(entry.block)));
            if entry.is_called {
                self.doors.push(Door {
                    block: entry.block,
                    from_original: entry.block,
                    from_copy: Some(entry.block),
                    is_patched: true,
                });
            }
        }
        self.add_label_doors(|draft, label| draft.target(label));
    }

    /// Lets control in at the labels of the open junction. `route` gives the piece for a label's block.
    pub fn add_label_doors(&mut self, route: impl Fn(&Self, BlockId) -> Target) {
        let entries = self.doors.len();
        for block in patchable_labels(self.function) {
            // A piece that only leads back to the original would meet its own patch there.
            if self.copied[block as usize]
                && let Target::Piece(from_original) = route(self, block)
                && self.doors[..entries].binary_search_by_key(&block, |door| door.block).is_err()
            {
                self.doors.push(Door { block, from_original, from_copy: None, is_patched: true });
            }
        }
    }

    /// Puts a `nop` into an entry that has a name and would otherwise share its address with the next piece of
    /// `order`. That may be the head of a loop, where a uprobe would fire on each round.
    pub fn set_entry_apart(&mut self, order: &[PieceId]) {
        let (function, entry) = (self.function, self.pieces[0].clone());
        let Exit::Jump(edge) = entry.exit else { return };
        let falls_through = order.get(1).is_some_and(|&next| edge.target == Target::Piece(next));
        let is_named = !function.program.binary.symbols_at(function.address()).is_empty();
        let is_shared =
            || self.pieces[1..].iter().any(|it| it.exit.edges().any(|other| other.target == edge.target));
        if entry.code.is_empty() && falls_through && is_named && is_shared() {
            self.open_block(0, entry.count);
            self.emit(&[NOP]);
            self.context = entry.exit_context;
            self.close(entry.exit);
        }
    }

    /// Opens the first piece of `block`.
    pub fn open_block(&mut self, id: BlockId, count: u64) {
        let block = self.function.block(id);
        self.open(id, block.address, count);
        self.stand_at(block.part, block.address);
    }

    /// Copies the instructions of `block`, closes the open piece, and ends it with `edges`, which are in the
    /// order of the block's successors.
    ///
    /// `visit` sees each instruction but a closing direct jump or trap, and must have it or an equivalent emitted.
    pub fn copy_block(
        &mut self,
        id: BlockId,
        edges: [Edge; 2],
        mut visit: impl FnMut(&mut Self, &'f Instruction),
    ) {
        let function = self.function;
        let block = function.block(id);
        self.dispatch = if let End::Dispatch(dispatch) = &block.end { dispatch.private } else { None };
        let mut exit = match block.end {
            End::Fall(_) | End::Jump(_) => Exit::Jump(edges[0]),
            _ => Exit::Stop,
        };
        for (instruction, index) in function.body(block).iter().zip(block.instructions.clone()) {
            self.stand_at(block.part, instruction.ip());
            match Control::of(instruction) {
                Control::Jump(_) => {}
                Control::Branch(_) => {
                    exit = Exit::Branch { condition: condition(instruction), taken: edges[0], fall: edges[1] }
                }
                Control::IndirectJump if let Some(target) = self.constant_target(instruction) => {
                    exit = Exit::Jump(Edge { target, count: self.current().count });
                }
                // A signal handler may look the trap up by its address, or resume after it.
                Control::Trap => {
                    self.bail_outs.push(instruction.ip());
                    exit = Exit::Jump(Target::Original(instruction.ip()).into());
                }
                // Only direct branches lead to the copy of an entry.
                _ if index == 0
                    && x86::is_landing_marker(instruction)
                    && function.tables.is_empty()
                    && !self.is_pointed_to => {}
                _ => visit(self, instruction),
            }
        }
        match block.end {
            End::Fall(next) if function.block(next).is_code() => {
                self.stand_at(function.block(next).part, function.block(next).address);
            }
            End::Abort => {
                let next = block.address + u64::from(block.size);
                self.bail_outs.push(next);
                exit = Exit::Jump(Target::Original(next).into());
            }
            End::Jump(next) if let Some(slot) = self.stub_slot(function.block(next).address) => {
                self.emit_relative(&JUMP_THROUGH_SLOT, Target::Original(slot));
                exit = Exit::Stop;
            }
            _ => {}
        }
        self.close(exit);
    }

    /// Copies an instruction of the function itself, which must not be a direct jump.
    pub fn copy_own(&mut self, instruction: &Instruction) {
        let function = self.function;
        let bytes = function.parts[self.context.part as usize].bytes_of(instruction);
        match Control::of(instruction) {
            _ if let Some(form) = self.table_load(instruction) => self.emit_table_load(form),
            Control::Call(callee) => match self.stub_slot(callee) {
                Some(slot) => self.emit_relative(&CALL_THROUGH_SLOT, Target::Original(slot)),
                None => self.emit_relative(&[CALL], Target::Entry(callee)),
            },
            Control::IndirectCall if let Some(callee) = self.constant_target(instruction) => {
                self.emit_relative(&[CALL], callee);
            }
            _ if function.program.is_probe(instruction.ip()) && x86::is_nop(instruction) => {
                self.emit_with(bytes, 0, Form::Probe, Target::Original(instruction.ip()));
            }
            _ if x86::is_nop(instruction) => {}
            _ => match x86::rip_target(instruction) {
                Some(target) => {
                    let mut decoder = x86::decoder(bytes, instruction.ip());
                    let decoded = decoder.decode();
                    self.emit_rip_relative(
                        bytes,
                        decoder.get_constant_offsets(&decoded).displacement_offset(),
                        target,
                    );
                }
                None => self.emit(bytes),
            },
        }
    }

    /// Where a branch through a slot always goes. Rust calls most functions this way.
    fn constant_target(&mut self, branch: &Instruction) -> Option<Target> {
        let shortened = self.direct_calls.as_mut()?;
        let callee = self.function.program.constant_callee(branch)?;
        *shortened += 1;
        Some(Target::Entry(callee))
    }

    /// The slot of the stub at `callee`. Jumping through it is all that the stub does, so lazy binding and
    /// interposition work as before.
    fn stub_slot(&mut self, callee: u64) -> Option<u64> {
        let program = self.function.program;
        let shortened = self.direct_calls.as_mut().filter(|_| program.is_stub(callee))?;
        x86::stub_slot(program.binary, callee).inspect(|_| *shortened += 1)
    }
}

fn patchable_labels(function: &Function) -> impl Iterator<Item = BlockId> {
    let junction = function.open_junction.filter(|_| function.has_patchable_labels());
    junction.into_iter().flat_map(|junction| function.block(junction).successors())
}
