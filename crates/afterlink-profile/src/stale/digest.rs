//! What is kept of each function while functions are paired, and how alike two of them are.

use xxhash_rust::xxh3::xxh3_64;

use crate::matching::fingerprint::mix;
use crate::{FunctionProfile, Referent};

/// Tokens are counted in a table of this many slots.
const SLOTS: usize = 1 << 22;
/// What compilers append to a name, with a number that changes from build to build.
const UNSTABLE_SUFFIXES: [&str; 5] = [".llvm.", ".lto_priv.", ".__uniq.", ".constprop.", ".isra."];
/// A legacy Rust symbol ends in `17h`, 16 digits of a hash, and `E`.
const RUST_HASH_SIZE: usize = 20;

pub(super) struct Digest {
    pub address: u64,
    pub instructions: u32,
    /// A hash of the part of its name that builds agree on.
    pub name: Option<u64>,
    /// A hash of its blocks and the names that it uses.
    pub content: u64,
    /// Hashes of its blocks and of the names that it uses, sorted.
    pub tokens: Vec<u32>,
    /// The addresses that it calls, in the order of its code.
    pub callees: Vec<u64>,
}

impl Digest {
    pub fn of(function: &FunctionProfile) -> Self {
        let token = |kind: u64, value: u32| (mix(kind << 32 | u64::from(value)) >> 32) as u32;
        // Blocks of padding and lone jumps come and go with alignment and layout.
        let blocks = function.blocks.iter().filter(|block| block.strict_hash() != 0);
        let mut tokens: Vec<u32> =
            blocks.flat_map(|block| [token(0, block.strict_hash()), token(1, block.loose_hash())]).collect();
        let mut callees = Vec::new();
        for reference in &function.references {
            match reference.to {
                Referent::Code(callee) => callees.push(callee),
                Referent::Name(name) => tokens.push(token(2, name)),
                Referent::Computed => {}
            }
        }
        tokens.sort_unstable();
        Self {
            address: function.address,
            instructions: function.blocks.iter().map(|block| block.instructions).fold(0, u32::saturating_add),
            name: function.name.as_deref().map(|name| xxh3_64(stable_part(name).as_bytes())),
            content: tokens.iter().fold(callees.len() as u64, |hash, &token| mix(hash ^ u64::from(token))),
            tokens,
            callees,
        }
    }
}

pub(crate) fn stable_part(name: &str) -> &str {
    let end = UNSTABLE_SUFFIXES.iter().filter_map(|suffix| name.find(suffix)).min().unwrap_or(name.len());
    let name = &name[..end];
    match name.split_at_checked(name.len().saturating_sub(RUST_HASH_SIZE)) {
        Some((path, hash)) if path.starts_with("_ZN") && hash.starts_with("17h") && hash.ends_with('E') => {
            path
        }
        _ => name,
    }
}

/// How many functions have each token. The rarer one is, the more it says.
pub(super) struct Rarity(Vec<u16>);

impl Rarity {
    pub fn among(functions: &[Digest]) -> Self {
        let mut holders = vec![0u16; SLOTS];
        for same in functions.iter().flat_map(|function| function.tokens.chunk_by(u32::eq)) {
            let slot = &mut holders[same[0] as usize % SLOTS];
            *slot = slot.saturating_add(1);
        }
        Self(holders)
    }

    pub fn holders(&self, token: u32) -> u16 {
        self.0[token as usize % SLOTS]
    }

    /// A token that the new build lacks altogether says little: every changed block has one.
    fn weight(&self, token: u32) -> u32 {
        match self.holders(token) {
            0 => 6,
            holders => 1 + holders.leading_zeros(),
        }
    }

    /// The weight of the tokens that both have, as a share of the mean weight of all theirs.
    pub fn similarity(&self, first: &Digest, second: &Digest) -> f32 {
        let (mut a, mut b) = (first.tokens.as_slice(), second.tokens.as_slice());
        let total: u64 = a.iter().chain(b).map(|&token| u64::from(self.weight(token))).sum();
        let mut common = 0;
        while let ([x, ..], [y, ..]) = (a, b) {
            if x == y {
                common += u64::from(self.weight(*x));
            }
            (a, b) = (&a[usize::from(x <= y)..], &b[usize::from(y <= x)..]);
        }
        if total == 0 { 1.0 } else { 2.0 * common as f32 / total as f32 }
    }
}

#[cfg(test)]
mod tests {
    use super::stable_part;

    #[test]
    fn names_lose_what_builds_disagree_on() {
        assert_eq!(stable_part("step.llvm.1234"), "step");
        assert_eq!(stable_part("_ZN4core3fmt5write17h0123456789abcdefE.llvm.7"), "_ZN4core3fmt5write");
        assert_eq!(stable_part("step.cold"), "step.cold");
    }
}
