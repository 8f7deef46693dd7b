//! What is known on one path: the outcomes of its branches, and the contents of constant memory.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stack::WORD;
use super::term::{Field, Op, Term, Terms};

/// Deeper parts of a term are left as they are.
const MAX_DEPTH: usize = 48;

/// A value in constant memory.
pub enum Constant {
    Number(u64),
    Address(u64),
}

/// What the loaded file holds. Addresses are those in the file.
pub trait Image {
    /// Whether an address in the file is also the address in memory.
    fn is_fixed(&self) -> bool;
    /// The value of `size` bytes, if that is the same in every run.
    fn constant(&self, address: u64, size: u8) -> Option<Constant>;
    fn is_read_only(&self, range: Range<u64>) -> bool;
    /// Whether the word at `address` is a slot that the linker made.
    fn is_linker_slot(&self, address: u64) -> bool;
    /// Whether the word at `address` is a counter of the instrumentation, which the program never sees.
    fn is_counter(&self, address: u64) -> bool;
}

/// A table in constant memory, and the index at which it is read.
#[derive(Clone, Copy)]
pub struct Lookup {
    pub index: Term,
    /// The index is below this.
    pub length: u64,
}

pub struct Facts<'a> {
    pub image: &'a dyn Image,
    /// The term that addresses in the file count from.
    pub origin: Term,
    /// Terms, each with the constant or the address that it equals.
    known: Vec<(Term, Term)>,
    simplified: FxHashMap<Term, Term>,
    /// Whether the entries of a table are being read, for which all constant memory counts.
    is_evaluating: bool,
}

impl<'a> Facts<'a> {
    pub fn new(image: &'a dyn Image) -> Self {
        let origin = if image.is_fixed() { Term::ZERO } else { Term::LOAD_ADDRESS };
        Self { image, origin, known: Vec::new(), simplified: FxHashMap::default(), is_evaluating: false }
    }

    pub fn clear(&mut self) {
        self.known.clear();
        self.simplified.clear();
        // Clearing takes time in proportion to the capacity.
        self.simplified.shrink_to(64);
    }

    /// Takes a simplified `condition` to have this outcome from now on.
    pub fn assume(&mut self, terms: &mut Terms, condition: Term, holds: bool) {
        match terms.node(condition) {
            (Op::Xor, [opposite, Term::ONE, _]) => return self.assume(terms, opposite, !holds),
            (Op::Equal, [left, right, _])
                if holds && [Term::ZERO, self.origin].contains(&terms.split(right).0) =>
            {
                self.known.push((left, right));
                // In a larger sum, the constant has parted from the variable.
                let (variable, addend) = terms.split(left);
                if addend != 0 && ![Term::ZERO, self.origin].contains(&variable) {
                    self.known.push((variable, terms.offset(right, addend.wrapping_neg())));
                }
            }
            _ => {}
        }
        self.known.push((condition, if holds { Term::ONE } else { Term::ZERO }));
        self.simplified.clear();
    }

    /// A term that equals `term` on this path.
    pub fn simplify(&mut self, terms: &mut Terms, term: Term) -> Term {
        if self.known.is_empty() { term } else { self.rebuild(terms, term, MAX_DEPTH) }
    }

    /// The addresses in the file that two terms stand for if `index` is `value`.
    pub fn evaluate(
        &mut self,
        terms: &mut Terms,
        pair: [Term; 2],
        index: Term,
        value: u64,
    ) -> Option<[u64; 2]> {
        let count = terms.count();
        // A sum is not kept apart from the constant that an unscaled index is added to.
        let (variable, addend) = terms.split(index);
        self.known.push((variable, terms.constant(value.wrapping_sub(addend))));
        self.simplified.clear();
        self.is_evaluating = true;
        let [first, second] = pair.map(|term| self.rebuild(terms, term, MAX_DEPTH));
        self.is_evaluating = false;
        let addresses = self.as_address(terms, first).zip(self.as_address(terms, second));
        self.known.pop();
        self.simplified.clear();
        terms.truncate(count);
        addresses.map(Into::into)
    }

    fn value_of(&self, term: Term) -> Option<Term> {
        self.known.iter().find(|fact| fact.0 == term).map(|fact| fact.1)
    }

    fn rebuild(&mut self, terms: &mut Terms, term: Term, depth: usize) -> Term {
        let (op, arguments) = terms.node(term);
        if let Some(value) = self.value_of(term) {
            return value;
        }
        if depth == 0 || matches!(op, Op::Symbol | Op::Constant(_)) {
            return term;
        }
        if let Some(&simplified) = self.simplified.get(&term) {
            return simplified;
        }
        let rebuilt = arguments.map(|argument| self.rebuild(terms, argument, depth - 1));
        let simplified = match op {
            _ if rebuilt == arguments && !self.is_evaluating => term,
            Op::Load(size) if let Some(value) = self.constant_at(terms, rebuilt[0], size) => value,
            _ => terms.make(op, rebuilt),
        };
        let simplified = self.value_of(simplified).unwrap_or(simplified);
        self.simplified.insert(term, simplified);
        simplified
    }

    /// The address in the file that a simplified term stands for, if it is one.
    pub fn as_address(&self, terms: &Terms, term: Term) -> Option<u64> {
        let (base, address) = terms.split(term);
        (base == self.origin).then_some(address)
    }

    fn constant_at(&self, terms: &mut Terms, address: Term, size: u8) -> Option<Term> {
        Some(match self.image.constant(self.as_address(terms, address)?, size)? {
            Constant::Number(value) => terms.constant(value),
            Constant::Address(address) => terms.offset(self.origin, address),
        })
    }

    /// What a simplified `address` holds, if it lies in constant memory for certain. `is_named` says whether it
    /// has no index, and was a constant even before it was simplified.
    pub fn load(&self, terms: &mut Terms, address: Term, size: u8, is_named: bool) -> Option<Term> {
        let value = self.constant_at(terms, address, size);
        // A program may lift the protection of a pointer of its own, to put a hook there.
        let is_own = || self.as_address(terms, address).is_some_and(|it| !self.image.is_linker_slot(it));
        if value.is_some() && is_named && i64::from(size) == WORD && is_own() {
            return Some(terms.unary(Op::Load(size), address));
        }
        value.or_else(|| self.lookup(terms, address, size).map(|_| terms.unary(Op::Load(size), address)))
    }

    /// Recognises a simplified `address` as that of a table's entry.
    pub fn lookup(&self, terms: &Terms, address: Term, size: u8) -> Option<Lookup> {
        let (base, mut table) = terms.split(address);
        let scaled = match terms.node(base) {
            _ if self.origin == Term::ZERO => base,
            (Op::Add, [Term::LOAD_ADDRESS, scaled, _]) => scaled,
            _ => return None,
        };
        let (mut index, scale) = match terms.node(scaled) {
            (Op::Multiply, [index, scale, _]) => (index, terms.as_constant(scale)?),
            _ if size == 1 && scaled != Term::ZERO => {
                let mut bounded = self.bounds(terms).map(|(below, _)| below);
                let index = bounded.find(|&it| terms.split(it).0 == scaled).unwrap_or(scaled);
                table = table.wrapping_sub(terms.split(index).1);
                (index, 1)
            }
            _ => return None,
        };
        let (mut last, mut part) = (self.highest(terms, index), index);
        // The low half of a small value is that value.
        while let (Op::SignExtend(32) | Op::Extract(Field { shift: 0, bits: 32 }), [whole, ..]) =
            terms.node(part)
        {
            if self.highest(terms, whole) < last.min(i32::MAX as u64) {
                (index, last) = (whole, self.highest(terms, whole));
            }
            part = whole;
        }
        let end = last.checked_mul(scale)?.checked_add(table)?.checked_add(size.into())?;
        self.image.is_read_only(table..end).then_some(Lookup { index, length: last + 1 })
    }

    /// The terms that a test on this path has bounded, each with its highest value.
    fn bounds(&self, terms: &Terms) -> impl Iterator<Item = (Term, u64)> {
        self.known.iter().filter_map(|&(condition, outcome)| match (terms.node(condition), outcome) {
            ((Op::Below, [below, bound, _]), Term::ONE) => Some((below, terms.max(bound).saturating_sub(1))),
            _ => None,
        })
    }

    fn highest(&self, terms: &Terms, term: Term) -> u64 {
        self.bounds(terms).filter(|it| it.0 == term).fold(terms.max(term), |highest, it| highest.min(it.1))
    }
}
