//! Jumps whose targets differ from the original's as functions of one bounded index: those through private tables.

use super::{COPY, Departure, ORIGINAL, Prover};
use crate::fault::{Problem, require};
use crate::processor::{Control, Instruction, Processor, Target, members};
use crate::proof::findings::Dispatch;
use crate::symbolic::{Op, Term, Terms, WORD};

/// How deep within a jump's target, or a flag of the sum that gave it, the load of an entry may lie.
const MAX_DEPTH: usize = 6;

impl<'a, P: Processor<'a>> Prover<'a, P> {
    /// Ends the path with one edge for each value of the index.
    pub(super) fn dispatch(&mut self, target: Term, departure: Departure) -> Result<(), Problem> {
        let targets = [departure.target, target].map(|term| self.machine.simplify(term));
        let pairs = self.read_tables(targets)?;
        let mut old_targets = Vec::with_capacity(pairs.len());
        let mut changed = Vec::with_capacity(pairs.len());
        for &[old, new] in &pairs {
            let address = self.old_address(old).ok_or(Problem::TableEntry)?;
            old_targets.push(address);
            changed.extend((old != new).then_some(address));
        }
        let entries =
            targets.map(|target| find_load(&self.machine.terms, target, MAX_DEPTH).map(|it| (it.0, it.2)));
        self.excuse_entries(targets, entries, &changed)?;

        let old_jump = self.path.old.address;
        self.path.old.departure = None;
        let checkpoint = self.checkpoint();
        for (&[old, new], &address) in pairs.iter().zip(&old_targets) {
            // A mask may allow more entries than the table has.
            if old != new || self.context.is_old_code(old) || old != address {
                self.check_marker(new)?;
                self.go_back(&checkpoint);
                (self.path.old.address, self.path.steps) = (address, 0);
                self.arrive(new, false)
                    .map_err(|it| if it == Problem::Target { Problem::TableEntry } else { it })?;
            }
        }
        old_targets.retain(|&old| self.context.is_old_code(old));
        self.findings.dispatches.push(Dispatch { jump: self.path.at, old_jump, old_targets });
        Ok(())
    }

    fn check_marker(&mut self, target: u64) -> Result<(), Problem> {
        let needs_marker =
            self.context.input.enforces_landing_markers() && self.context.pieces.code.contains(&target);
        require(!needs_marker || self.copy.decode(target).admits_indirect_jumps(), Problem::Unmarked)
    }

    /// The distinct pairs of addresses that the original and the copy may jump to.
    fn read_tables(&mut self, targets: [Term; 2]) -> Result<Vec<[u64; 2]>, Problem> {
        let machine = &mut self.machine;
        let (_, address, size) =
            find_load(&machine.terms, targets[COPY], MAX_DEPTH).ok_or(Problem::Target)?;
        let lookup = machine.facts.lookup(&machine.terms, address, size).ok_or(Problem::Unbounded)?;
        let mut pairs = Vec::new();
        for index in 0..lookup.length {
            let pair = machine.facts.evaluate(&mut machine.terms, targets, lookup.index, index);
            pairs.push(pair.ok_or(Problem::TablePlace)?);
        }
        pairs.sort_unstable();
        pairs.dedup();
        Ok(pairs)
    }

    /// Takes the original through its own jump, when the index is known and the copy's table leads to `target`.
    pub(super) fn dispatch_at_known_index(&mut self, target: u64) -> Result<(), Problem> {
        while self.step_original()?.control != Control::Jump(Target::Computed) {}
        self.check_marker(target)?;
        let old = self.path.old.address;
        let targets = [old, target].map(|address| self.machine.address(address));
        self.excuse_entries(targets, self.machine.entries, &[old])
    }

    /// Makes the registers equal that hold each side's own entry or target, if they are of no use after the jump.
    /// `changed` holds the original's targets for which the copy has others.
    fn excuse_entries(
        &mut self,
        targets: [Term; 2],
        entries: [Option<(Term, u8)>; 2],
        changed: &[u64],
    ) -> Result<(), Problem> {
        let [Some((entry, size)), Some((new_entry, _))] = entries else { return Err(Problem::TablePlace) };
        let entries = [entry, new_entry].map(|entry| self.machine.simplify(entry));
        let extended = entries.map(|entry| self.machine.terms.unary(Op::SignExtend(8 * size), entry));
        for register in members(self.differing_registers(P::GENERAL | P::FLAGS)) {
            let values =
                [ORIGINAL, COPY].map(|side| self.machine.simplify(self.machine.registers[side][register]));
            let terms = &self.machine.terms;
            let is_excused = if i64::from(size) == WORD {
                let is_dead = values != targets
                    || self.liveness.is_label_dead(&mut self.original, changed, 1 << register);
                require(is_dead, Problem::LiveEntry)?;
                values == targets
            } else if P::FLAGS & 1 << register != 0 {
                let source = find_load(terms, values[ORIGINAL], MAX_DEPTH);
                terms.as_constant(entries[ORIGINAL]).is_some()
                    || source.is_some_and(|load| load.0 == entries[ORIGINAL])
            } else if P::HAS_ANCHORED_TABLES {
                // The copy uses the same registers, each in its own way.
                let (value, [target, entry, extended]) =
                    (values[ORIGINAL], [targets, entries, extended].map(|it| it[ORIGINAL]));
                [target, entry, extended].contains(&value) || self.is_anchor(value, [entry, extended], target)
            } else {
                // An offset means nothing but with its table, so compilers use it only to jump.
                [targets, entries, extended].contains(&values)
            };
            if is_excused {
                self.machine.registers[COPY][register] = self.machine.registers[ORIGINAL][register];
            }
        }
        Ok(())
    }

    /// Whether the original's `register` holds the entry or the anchor of a table that it has jumped through on this path,
    /// at a known index.
    pub(super) fn is_left_by_dispatch(&mut self, register: usize) -> bool {
        let Some(((entry, size), target)) =
            self.machine.entries[ORIGINAL].zip(self.path.case).filter(|_| P::HAS_ANCHORED_TABLES)
        else {
            return false;
        };
        let value = self.machine.simplify(self.machine.registers[ORIGINAL][register]);
        let offsets = [entry, self.machine.terms.unary(Op::SignExtend(8 * size), entry)];
        offsets.contains(&value) || self.is_anchor(value, offsets, target)
    }

    /// Whether `value` is a label, to which a multiple of one of `offsets` is added to give `target`.
    fn is_anchor(&mut self, value: Term, offsets: [Term; 2], target: Term) -> bool {
        let is_label = self.machine.as_address(value).is_some_and(|it| self.context.is_old_code(it));
        let terms = &mut self.machine.terms;
        let mut scaled = offsets.into_iter().flat_map(|offset| [1, 2, 4].map(|scale| (offset, scale)));
        is_label
            && scaled.any(|(offset, scale)| {
                let distance = terms.with_constant(Op::Multiply, offset, scale);
                terms.binary(Op::Add, value, distance) == target
            })
    }
}

/// The outermost load from a table within `term`, with its address and size.
fn find_load(terms: &Terms, term: Term, depth: usize) -> Option<(Term, Term, u8)> {
    match terms.node(term) {
        (Op::Load(size), [address, ..]) => {
            let is_indexed = ![Term::ZERO, Term::LOAD_ADDRESS].contains(&terms.split(address).0);
            is_indexed.then_some((term, address, size))
        }
        (Op::Symbol | Op::Constant(_), _) => None,
        (_, arguments) => arguments.iter().find_map(|&it| find_load(terms, it, depth.checked_sub(1)?)),
    }
}
