//! Inlining, of as much of a callee as runs with no frame. `frameless` has first made that as much as it can be.
//!
//! Such code cannot tell that its return address is missing, and the caller's CFI stays true for it. Where it needs
//! more, the call is made late, into the middle of the callee's copy:
//!
//! ```text
//! f:  test rdi, rdi          call f    becomes        test rdi, rdi
//!     jz   slow                                       jz   late
//!     mov  eax, [rdi]                                 mov  eax, [rdi]
//!     ret                                      next:  ...
//! slow:                                        late:  call slow
//!     push rbx ...                                    jmp  next
//! ```

mod instance;
pub(super) mod levels;
mod template;

use std::cell::OnceCell;

use afterlink_analysis::function::Terminator;
use afterlink_arch::{Mask, Operand, Operation};

pub(super) use self::template::Template;
use super::{Plan, calls};
use crate::ir::{Body, Node};

/// For each byte that inlining adds, it must save this many calls per million instructions.
const HEAT_PER_BYTE: f64 = 0.005;
/// What even an empty callee is charged, in bytes.
const MIN_GROWTH: usize = 8;

/// Inlines the templates whose levels are below `level`. Adds the callee and the count of each call that it replaces
/// to `inlined`.
pub(super) fn run(body: &mut Body, plan: &Plan, level: u8, inlined: &mut Vec<(u64, u64)>) -> u64 {
    let (function, before) = (body.function, inlined.len());
    let template_for = |node: &Node| {
        let id = plan.program.function_starting_at(calls::known_callee(function, node)?)?;
        plan.templates
            .get(&plan.program.functions[plan.folding.keeper(id)].address)
            .filter(|it| it.level < level)
    };
    let bases = OnceCell::new();
    body.expand_nodes(
        |node| template_for(node).is_some(),
        |body, block, call| {
            let count = body.blocks[block].count;
            let is_usable = |it: &&Template| {
                it.pays(plan, count)
                    && calls::is_replaceable(function, &call)
                    && it.fits(body, call.frame, || *bases.get_or_init(|| table_bases(body)))
            };
            match template_for(&call).filter(is_usable) {
                Some(template) => {
                    inlined.push((template.function.0, count));
                    template.instantiate(body, block, call, plan.options.is_debuggable)
                }
                None => {
                    body.blocks[block].nodes.push(call);
                    block
                }
            }
        },
    );
    (inlined.len() - before) as u64
}

/// The registers into which the function puts the addresses of its jump tables, and those in which one may wait.
fn table_bases(body: &Body) -> Mask {
    let function = body.function;
    let (mut bases, mut hoisted) = (0, 0);
    for instruction in function.instructions.iter() {
        let Some(base) = body.table_base_set_by(instruction) else { continue };
        let block = function.block_containing(instruction.address()).map(|it| function.block(it));
        bases |= base.mask();
        if !block.is_some_and(|it| matches!(it.terminator, Terminator::Dispatch(_))) {
            hoisted |= base.mask();
        }
    }
    // A base that a call would destroy is copied to another register, and back.
    let (mut copied_to, mut copied_from) = (0, 0);
    for instruction in
        function.instructions.iter().filter(|_| hoisted & !function.program.abi.callee_saved != 0)
    {
        if let Operation::Move(to @ Operand::Register(_, 8), from @ Operand::Register(_, 8)) =
            instruction.operation()
        {
            copied_to |= if from.mask() & hoisted != 0 { to.mask() } else { 0 };
            copied_from |= if to.mask() & hoisted != 0 { from.mask() } else { 0 };
        }
    }
    bases | copied_to & copied_from
}
