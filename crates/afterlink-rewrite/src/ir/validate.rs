//! What must hold of a body between passes. The checker judges the output; this names the pass at fault.

use afterlink_arch::Control;

use super::{Block, Body, Op, Terminator};

impl Body<'_, '_> {
    /// The first thing that is wrong with a block that can run.
    pub fn validate(&self) -> Result<(), String> {
        for id in self.live_blocks() {
            flaw(&self.blocks[id]).map_or(Ok(()), |flaw| Err(format!("{id} {flaw}")))?;
        }
        Ok(())
    }
}

fn flaw(block: &Block) -> Option<&'static str> {
    let control = |op: &Op| match op {
        Op::Original(instruction) | Op::Changed(instruction) | Op::LoadEntry(instruction, _) => {
            instruction.control()
        }
        Op::JumpThrough(_) => Control::IndirectJump,
        _ => Control::Next,
    };
    let closing = match block.exit.terminator {
        Terminator::Unreachable => return Some("is reached, but has no code"),
        Terminator::Jump(_) | Terminator::Branch { .. } => None,
        Terminator::Switch(_) | Terminator::Leave => Some(Control::IndirectJump),
        Terminator::Return => Some(Control::Return),
    };
    let mut controls = block.nodes.iter().map(|node| control(&node.op));
    if closing.is_some() && controls.next_back() != closing {
        Some("does not end with the instruction that its terminator names")
    } else if !controls.all(|control| matches!(control, Control::Next | Control::IndirectCall)) {
        Some("has a branch among its nodes")
    } else if block.nodes.iter().any(|node| matches!(node.op, Op::Guard(..)) && node.origin.inlined.is_some())
    {
        Some("leaves for the original from inlined code")
    } else {
        None
    }
}
