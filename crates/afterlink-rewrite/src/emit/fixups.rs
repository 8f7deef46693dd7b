//! The fields of a fragment that the linker completes.

use afterlink_arch::Encoding;
use afterlink_elf::InputAddress;

use crate::ids::Id;
use crate::ir::{CounterId, Target};

/// One such field.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fixup {
    pub offset: u32,
    pub encoding: Encoding,
    pub target: Target,
}

/// Fixups in half the memory that a vector of them takes. A large file has tens of millions.
pub(crate) struct Fixups {
    /// What addresses count from.
    base: InputAddress,
    packed: Box<[Packed]>,
    rare_targets: Box<[Target]>,
}

#[derive(Clone, Copy)]
struct Packed {
    offset: u32,
    encoding: Encoding,
    kind: Kind,
    value: i32,
}

/// The common kinds of [`Target`].
#[derive(Clone, Copy)]
enum Kind {
    Entry,
    Original,
    Counter,
    EnterHook,
    /// The value is an index into the rare targets.
    Rare,
}

impl Fixups {
    /// Takes least memory if the targets lie within 2 GiB of `base`.
    pub fn new(base: InputAddress, fixups: &[Fixup]) -> Self {
        let near = |kind, address| Some((kind, i32::try_from(base.distance_to(address)).ok()?));
        let mut rare_targets = Vec::new();
        let packed = fixups.iter().map(|&Fixup { offset, encoding, target }| {
            let common = match target {
                Target::Entry(address) => near(Kind::Entry, address),
                Target::Original(address) => near(Kind::Original, address),
                Target::Counter(counter) => Some((Kind::Counter, counter.index() as i32)),
                Target::EnterHook => Some((Kind::EnterHook, 0)),
                _ => None,
            };
            let (kind, value) = common.unwrap_or_else(|| {
                rare_targets.push(target);
                (Kind::Rare, rare_targets.len() as i32 - 1)
            });
            Packed { offset, encoding, kind, value }
        });
        Self { base, packed: packed.collect(), rare_targets: rare_targets.into() }
    }

    pub fn iter(&self) -> impl Iterator<Item = Fixup> {
        self.packed.iter().map(|&Packed { offset, encoding, kind, value }| {
            let target = match kind {
                Kind::Entry => Target::Entry(self.base.shifted(value.into())),
                Kind::Original => Target::Original(self.base.shifted(value.into())),
                Kind::Counter => Target::Counter(CounterId::new(value as usize)),
                Kind::EnterHook => Target::EnterHook,
                Kind::Rare => self.rare_targets[value as usize],
            };
            Fixup { offset, encoding, target }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn near_far_and_rare_targets_come_back() {
        let targets = [
            Target::Entry(InputAddress(0)),
            Target::RecordHook,
            Target::Original(InputAddress(1 << 40)),
            Target::Counter(CounterId::new(7)),
            Target::Original(InputAddress(0x2000)),
            Target::EnterHook,
        ];
        let fixups = targets.map(|target| Fixup { offset: 3, encoding: Encoding::Shift, target });
        assert!(Fixups::new(InputAddress(0x1230), &fixups).iter().map(|it| it.target).eq(targets));
        assert_eq!(2 * size_of::<Packed>(), size_of::<Fixup>());
    }
}
