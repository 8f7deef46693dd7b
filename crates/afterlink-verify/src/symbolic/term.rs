//! Hash-consed terms over 64-bit values. Terms that are built alike have one id, so to compare them is to compare
//! two numbers. Each constructor simplifies a little, so that values that are plainly equal are built alike.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

/// The most parts that the state of a processor may have.
pub const MAX_REGISTERS: usize = 40;
const BUCKETS: usize = 4096;
const NONE: u32 = u32::MAX;

/// A value. A condition is zero or one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Term(u32);

impl Term {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);
    /// Where a position-independent file is loaded.
    pub const LOAD_ADDRESS: Self = Self(2);
    const FIRST_INITIAL: u32 = 3;

    /// What a register of the original holds when a path starts.
    pub const fn initial(register: usize) -> Self {
        Self(Self::FIRST_INITIAL + register as u32)
    }

    /// The inverse of [`Self::initial`].
    pub fn as_initial(self) -> Option<usize> {
        Some(self.0.checked_sub(Self::FIRST_INITIAL)? as usize).filter(|&register| register < MAX_REGISTERS)
    }
}

/// Some adjacent bits of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field {
    pub shift: u8,
    pub bits: u8,
}

impl Field {
    pub const fn low(bits: u8) -> Self {
        Self { shift: 0, bits }
    }

    /// Its highest value.
    pub fn ones(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    fn end(self) -> u8 {
        self.shift + self.bits
    }
}

/// How a term is made of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A value of which nothing is known.
    Symbol,
    Constant(u64),
    Add,
    Subtract,
    Multiply,
    And,
    Or,
    Xor,
    Equal,
    /// Unsigned.
    Below,
    /// A field, extended with zeros.
    Extract(Field),
    /// The first argument, with the low bits of the second in a field.
    Insert(Field),
    /// This many low bits, extended with the highest of them.
    SignExtend(u8),
    /// Whether an even number of bits is set.
    Parity,
    /// The second argument if the first holds, and else the third.
    Select,
    /// An uninterpreted function of two arguments. Nested, it stands for any function of any number.
    Apply,
    /// This many bytes of memory that never changes.
    Load(u8),
}

/// The arguments that an operation does not take are zero.
type Node = (Op, [Term; 3]);

struct Entry {
    node: Node,
    /// An upper bound of its value.
    max: u64,
    bucket: u32,
    /// The term that was in the bucket before it.
    earlier: u32,
}

/// All terms, in a chained hash table. Most live for a few instructions only, and this table, unlike a general one,
/// can drop its latest entries for no more than it took to add them.
pub struct Terms {
    entries: Vec<Entry>,
    /// The latest term in each bucket. Symbols have the last one, which is never searched.
    buckets: Vec<u32>,
}

impl Terms {
    /// How many terms outlast every path: the constants of [`Term`], and the initial values.
    pub const PERMANENT: usize = Term::FIRST_INITIAL as usize + MAX_REGISTERS;

    pub fn new() -> Self {
        let mut terms = Self { entries: Vec::new(), buckets: vec![NONE; BUCKETS + 1] };
        terms.constant(0);
        terms.constant(1);
        while terms.count() < Self::PERMANENT {
            terms.fresh();
        }
        terms
    }

    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// Forgets all but the first `count` terms.
    pub fn truncate(&mut self, count: usize) {
        for entry in self.entries.drain(count..).rev() {
            self.buckets[entry.bucket as usize] = entry.earlier;
        }
    }

    #[inline]
    pub fn node(&self, term: Term) -> Node {
        self.entries[term.0 as usize].node
    }

    /// An upper bound of the term's value.
    #[inline]
    pub fn max(&self, term: Term) -> u64 {
        self.entries[term.0 as usize].max
    }

    /// A symbol that is equal to no other term.
    #[inline]
    pub fn fresh(&mut self) -> Term {
        self.push((Op::Symbol, [Term::ZERO; 3]), u64::MAX, BUCKETS)
    }

    #[inline]
    fn push(&mut self, node: Node, max: u64, bucket: usize) -> Term {
        let id = self.entries.len() as u32;
        let earlier = std::mem::replace(&mut self.buckets[bucket], id);
        self.entries.push(Entry { node, max, bucket: bucket as u32, earlier });
        Term(id)
    }

    pub fn constant(&mut self, value: u64) -> Term {
        self.intern(Op::Constant(value), [Term::ZERO; 3])
    }

    pub fn as_constant(&self, term: Term) -> Option<u64> {
        if let Op::Constant(value) = self.node(term).0 { Some(value) } else { None }
    }

    /// The term as a sum of another and a constant. For a constant, the other is zero.
    pub fn split(&self, term: Term) -> (Term, u64) {
        match self.node(term) {
            (Op::Constant(value), _) => (Term::ZERO, value),
            (Op::Add, [base, addend, _]) if let Some(addend) = self.as_constant(addend) => (base, addend),
            _ => (term, 0),
        }
    }

    /// The sum of a term and a constant.
    pub fn offset(&mut self, term: Term, addend: u64) -> Term {
        let (base, first) = self.split(term);
        match first.wrapping_add(addend) {
            0 => base,
            sum if base == Term::ZERO => self.constant(sum),
            sum => {
                let sum = self.constant(sum);
                self.intern(Op::Add, [base, sum, Term::ZERO])
            }
        }
    }

    pub fn unary(&mut self, op: Op, argument: Term) -> Term {
        self.make(op, [argument, Term::ZERO, Term::ZERO])
    }

    pub fn binary(&mut self, op: Op, first: Term, second: Term) -> Term {
        self.make(op, [first, second, Term::ZERO])
    }

    pub fn with_constant(&mut self, op: Op, first: Term, second: u64) -> Term {
        let second = self.constant(second);
        self.binary(op, first, second)
    }

    pub fn low(&mut self, term: Term, bits: u8) -> Term {
        self.extract(term, Field::low(bits))
    }

    /// The opposite of a condition.
    pub fn not(&mut self, condition: Term) -> Term {
        self.binary(Op::Xor, condition, Term::ONE)
    }

    /// Any term but a symbol.
    pub fn make(&mut self, op: Op, [mut a, mut b, c]: [Term; 3]) -> Term {
        let is_commutative = matches!(op, Op::Multiply | Op::And | Op::Or | Op::Xor | Op::Equal);
        if is_commutative && self.rank(a) > self.rank(b) {
            (a, b) = (b, a);
        }
        let second = self.as_constant(b);
        if let (Some(first), Some(second)) = (self.as_constant(a), second)
            && let Some(value) = fold(op, first, second)
        {
            return self.constant(value);
        }
        match (op, second) {
            (Op::Add, _) => self.add(a, b),
            (Op::Extract(field), _) => self.extract(a, field),
            (Op::Insert(field), _) => self.insert(a, b, field),
            (Op::Subtract, Some(value)) => self.offset(a, value.wrapping_neg()),
            (Op::Subtract | Op::Equal, _) if self.split(a).0 == self.split(b).0 => {
                self.constant(fold(op, self.split(a).1, self.split(b).1).unwrap_or_default())
            }
            (Op::Multiply | Op::And, Some(0)) => Term::ZERO,
            (Op::Multiply, Some(1)) | (Op::Or | Op::Xor, Some(0)) => a,
            (Op::And, Some(mask)) if mask & mask.wrapping_add(1) == 0 => self.low(a, mask.count_ones() as u8),
            (Op::Or, Some(ones)) if ones & ones.wrapping_add(1) == 0 && self.max(a) <= ones => b,
            (Op::And | Op::Or, _) if a == b => a,
            (Op::Xor | Op::Below, _) if a == b => Term::ZERO,
            (Op::Xor, Some(_)) if self.node(a).0 == Op::Xor && self.node(a).1[1] == b => self.node(a).1[0],
            (Op::Equal, Some(value)) if self.max(a) < value => Term::ZERO,
            // Wherever the file is loaded, no address in it is null, or in the kernel's half as the vsyscall page is.
            (Op::Equal, Some(0 | 0x8000_0000_0000_0000..))
                if matches!(self.split(a), (Term::LOAD_ADDRESS, 1..=0xffff_ffff)) =>
            {
                Term::ZERO
            }
            (Op::Below, Some(0)) => Term::ZERO,
            (Op::Below, Some(value)) if self.max(a) < value => Term::ONE,
            (Op::Or, _) if let Some(at_most) = self.at_most(a, b).or_else(|| self.at_most(b, a)) => at_most,
            (Op::SignExtend(bits), _) if bits == 64 || self.max(a) >> (bits - 1) == 0 => a,
            (Op::Select, _) if a == Term::ONE || b == c => b,
            (Op::Select, _) if a == Term::ZERO => c,
            _ => self.intern(op, [a, b, c]),
        }
    }

    /// Orders the arguments of a commutative operation: addresses and constants come last.
    fn rank(&self, term: Term) -> (bool, bool, Term) {
        let base = self.split(term).0;
        (base == Term::ZERO, base == Term::LOAD_ADDRESS, term)
    }

    fn add(&mut self, first: Term, second: Term) -> Term {
        let ((a, first), (b, second)) = (self.split(first), self.split(second));
        let base = match (a.min(b), a.max(b)) {
            (Term::ZERO, other) => other,
            (a, b) => self.intern(Op::Add, [a, b, Term::ZERO]),
        };
        self.offset(base, first.wrapping_add(second))
    }

    /// `x < n + 1`, if the conditions are `x < n` and `x == n`.
    fn at_most(&mut self, below: Term, equal: Term) -> Option<Term> {
        let ((Op::Below, arguments), (Op::Equal, others)) = (self.node(below), self.node(equal)) else {
            return None;
        };
        let bound = self.as_constant(arguments[1]).filter(|_| arguments == others)?.checked_add(1)?;
        Some(self.with_constant(Op::Below, arguments[0], bound))
    }

    pub fn extract(&mut self, term: Term, field: Field) -> Term {
        if field.shift == 0 && self.max(term) <= field.ones() {
            return term;
        }
        if self.max(term) >> field.shift == 0 {
            return Term::ZERO;
        }
        match self.node(term) {
            (Op::Constant(value), _) => self.constant(value >> field.shift & field.ones()),
            (Op::Extract(inner), [whole, ..]) => {
                let bits = field.bits.min(inner.bits - field.shift);
                self.extract(whole, Field { shift: inner.shift + field.shift, bits })
            }
            (Op::Insert(part), [_, value, _]) if part.shift <= field.shift && field.end() <= part.end() => {
                self.extract(value, Field { shift: field.shift - part.shift, ..field })
            }
            (Op::Insert(part), [rest, ..]) if field.end() <= part.shift || part.end() <= field.shift => {
                self.extract(rest, field)
            }
            (Op::Insert(_), _) if let Some(value) = self.inserted_constant(term, field) => {
                self.constant(value)
            }
            (Op::SignExtend(bits), [narrow, ..]) if field.end() <= bits => self.extract(narrow, field),
            _ => self.intern(Op::Extract(field), [term, Term::ZERO, Term::ZERO]),
        }
    }

    /// The value of `field`, if constants that overlap were inserted over all of it.
    fn inserted_constant(&self, mut term: Term, field: Field) -> Option<u64> {
        let (mut unknown, mut bits) = (field.ones() << field.shift, 0);
        while unknown != 0 {
            let (Op::Insert(part), [rest, value, _]) = self.node(term) else { return None };
            let covered = unknown & part.ones() << part.shift;
            if covered != 0 {
                bits |= self.as_constant(value)? << part.shift & covered;
            }
            (unknown, term) = (unknown & !covered, rest);
        }
        Some(bits >> field.shift)
    }

    pub fn insert(&mut self, rest: Term, value: Term, field: Field) -> Term {
        let value = self.low(value, field.bits);
        if field.shift == 0 && self.max(rest) <= field.ones() {
            return value;
        }
        match (self.node(rest), self.as_constant(value)) {
            ((Op::Constant(rest), _), Some(value)) => {
                self.constant(rest & !(field.ones() << field.shift) | value << field.shift)
            }
            ((Op::Insert(earlier), [rest, ..]), _) if earlier == field => self.insert(rest, value, field),
            _ => self.intern(Op::Insert(field), [rest, value, Term::ZERO]),
        }
    }

    #[inline]
    fn intern(&mut self, op: Op, arguments: [Term; 3]) -> Term {
        let bucket = FxBuildHasher.hash_one((op, arguments[0], arguments[1])) as usize % BUCKETS;
        let mut id = self.buckets[bucket];
        while let Some(entry) = self.entries.get(id as usize) {
            if entry.node == (op, arguments) {
                return Term(id);
            }
            id = entry.earlier;
        }
        let max = |index: usize| self.max(arguments[index]);
        let bound = match op {
            Op::Constant(value) => value,
            Op::Equal | Op::Below | Op::Parity => 1,
            Op::And => max(0).min(max(1)),
            Op::Or | Op::Xor => u64::MAX >> (max(0) | max(1) | 1).leading_zeros(),
            Op::Extract(field) => field.ones().min(max(0) >> field.shift),
            Op::Select => max(1).max(max(2)),
            Op::Load(size) => Field::low(8 * size).ones(),
            _ => u64::MAX,
        };
        self.push((op, arguments), bound, bucket)
    }
}

/// The value of an operation on one or two constants.
fn fold(op: Op, a: u64, b: u64) -> Option<u64> {
    Some(match op {
        Op::Subtract => a.wrapping_sub(b),
        Op::Multiply => a.wrapping_mul(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Equal => (a == b).into(),
        Op::Below => (a < b).into(),
        Op::SignExtend(bits) => ((a << (64 - bits)) as i64 >> (64 - bits)) as u64,
        Op::Parity => a.count_ones().is_multiple_of(2).into(),
        _ => return None,
    })
}
