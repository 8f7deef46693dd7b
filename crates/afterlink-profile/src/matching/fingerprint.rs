//! Describes a function so that it can be recognised in another build.
//!
//! A block's hash ignores registers, addresses and the order of instructions, all of which a rebuild changes
//! freely. It has three fields:
//!
//! | Bits | Hold |
//! |---|---|
//! | 0 to 3 | The condition of a closing branch, as `afterlink_arch::Condition` numbers it. Bit 0 negates it |
//! | 4 to 15 | The *loose* hash: the mnemonics of all but moves |
//! | 16 to 31 | The *strict* hash: all mnemonics, with their small constants and field offsets |

use afterlink_analysis::Function;
use afterlink_analysis::function::Block;
use afterlink_arch::Control;
use afterlink_elf::Binary;
use afterlink_elf::file::Stored;
use afterlink_flow::{Cfg, Flow};
use xxhash_rust::xxh3::xxh3_64;

use crate::{BlockShape, EdgeCount, FunctionProfile, Reference, Referent};

/// How many bytes of a string count, and how many it must have. Not all languages end theirs with a zero.
const LONGEST_TEXT: usize = 48;
const SHORTEST_TEXT: usize = 3;

impl FunctionProfile {
    /// The shape of `function`, with no counts. Its edges are those of `cfg` in order, then one for each
    /// entry, then one for each block without successors.
    pub fn shape_of(function: &Function, cfg: &Cfg) -> Self {
        let edge = |from, to| EdgeCount { from, to, count: 0 };
        let inner = cfg.edges().map(|id| edge(Some(cfg.source(id)), Some(cfg.target(id))));
        let entries = cfg.entries().iter().map(|&block| edge(None, Some(block)));
        let exits = exits(cfg).map(|block| edge(Some(block), None));
        let mut references = Vec::new();
        let blocks = function.blocks.iter().map(|block| BlockShape {
            address: block.address,
            size: block.size,
            instructions: block.instructions.len() as u32,
            hash: describe(function, block, &mut references),
        });
        let blocks = blocks.collect();
        references.sort_unstable();
        Self {
            address: function.address(),
            name: function.program.binary.name_at(function.address()),
            blocks,
            edges: inner.chain(entries).chain(exits).collect(),
            indirect: Vec::new(),
            references,
        }
    }

    /// Gives the result of [`shape_of`](Self::shape_of) the counts of `flow`.
    pub fn with_flow(mut self, cfg: &Cfg, flow: &Flow) -> Self {
        let exits = exits(cfg).map(|block| &flow.blocks[block as usize]);
        let counts = flow.edges.iter().chain(&flow.entries).chain(exits);
        self.edges.iter_mut().zip(counts).for_each(|(edge, &count)| edge.count = count);
        self
    }
}

fn exits(cfg: &Cfg) -> impl Iterator<Item = u32> {
    cfg.blocks().filter(|&block| cfg.successors(block).is_empty())
}

impl BlockShape {
    /// Equal for blocks that differ only in registers, addresses, order and the sense of their branch.
    pub(crate) fn strict_hash(&self) -> u32 {
        self.hash >> 1
    }

    /// Also equal for blocks that differ in moves and constants.
    pub(crate) fn loose_hash(&self) -> u32 {
        (self.hash & 0xffff) >> 1
    }

    /// What the closing branch tests, in either sense.
    pub(crate) fn condition(&self) -> u32 {
        (self.hash & 0xf) >> 1
    }

    /// Whether the closing branch is taken when its [`condition`](Self::condition) fails.
    pub(crate) fn is_negated(&self) -> bool {
        self.hash & 1 != 0
    }
}

/// Spreads the bits of `value`, so that a sum of results tells sets apart.
pub(crate) fn mix(value: u64) -> u64 {
    let product = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// Returns the hash of `block`, and appends its references.
fn describe(function: &Function, block: &Block, references: &mut Vec<Reference>) -> u32 {
    let binary = function.program.binary;
    let (mut strict, mut loose, mut condition) = (0u64, 0u64, 0);
    for instruction in function.body(block).iter().filter(|instruction| !instruction.is_nop()) {
        let control = instruction.control();
        let referent = match control {
            Control::Jump(target) | Control::Branch(target) if function.part_index(target).is_some() => None,
            Control::Call(target) | Control::Jump(target) | Control::Branch(target) => {
                let slot = function.program.is_stub(target).then(|| binary.stub_slot(target)).flatten();
                Some(slot.and_then(|slot| import(binary, slot)).unwrap_or(Referent::Code(target)))
            }
            Control::IndirectCall | Control::IndirectJump => Some(Referent::Computed),
            _ => instruction.loaded_address(binary.fixed_address).and_then(|(_, it)| text(binary, it)),
        };
        references.extend(referent.map(|to| Reference { site: instruction.address(), to }));

        if let Some(tested) = instruction.condition() {
            condition = tested.number().into();
        } else if !matches!(control, Control::Jump(_)) {
            // Jumps follow the compiler's layout.
            let fingerprint = instruction.fingerprint();
            let opcode = u64::from(fingerprint.opcode);
            strict = strict.wrapping_add(mix(opcode | u64::from(fingerprint.constants) << 16));
            if !fingerprint.is_move {
                loose = loose.wrapping_add(mix(opcode));
            }
        }
    }
    ((strict >> 48) << 16 | (loose >> 52) << 4) as u32 | condition
}

fn import(binary: &Binary, slot: u64) -> Option<Referent> {
    let index = binary.relocations.binary_search_by_key(&slot, |relocation| relocation.site).ok()?;
    match binary.relocations[index].value {
        Stored::Symbol { name, own: 0 } => Some(Referent::Name(xxh3_64(name) as u32)),
        Stored::Symbol { own, .. } => Some(Referent::Code(own)),
        _ => None,
    }
}

fn text(binary: &Binary, address: u64) -> Option<Referent> {
    let bytes = binary.bytes_from(address);
    let is_text = |byte: &&u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let length = bytes.iter().take(LONGEST_TEXT).take_while(is_text).count();
    let is_whole = length == LONGEST_TEXT || (length >= SHORTEST_TEXT && bytes.get(length) == Some(&0));
    is_whole.then(|| Referent::Name(xxh3_64(&bytes[..length]) as u32))
}
