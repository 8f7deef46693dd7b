//! Where one file lies in each process, at each time.
//!
//! Every processor has its own stream of records, so a sample may be read long after a later `exec`. Each
//! process therefore keeps its history, and a look-up names a time.

use std::ops::Range;

use afterlink_elf::Binary;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::record::{Change, Mapped, Notice};

const PF_X: u32 = 1;
/// In a damaged file, processes may be each other's parents.
const MAX_GENERATIONS: usize = 1024;

/// A stretch of the file's code in a process.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Window {
    range: Range<u64>,
    /// The run-time address less the link-time address.
    bias: u64,
}

/// The file's code in one process at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement(SmallVec<[Window; 2]>);

impl Placement {
    /// The link-time address of a run-time address, if that is in the file.
    #[inline]
    pub fn translate(&self, address: u64) -> Option<u64> {
        self.0.iter().find(|it| it.range.contains(&address)).map(|it| address.wrapping_sub(it.bias))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn cover(&mut self, covered: &Range<u64>) {
        let remains = |Window { range, bias }| {
            [range.start..range.end.min(covered.start), range.start.max(covered.end)..range.end]
                .map(|range| Window { range, bias })
        };
        self.0 = self.0.drain(..).flat_map(remains).filter(|it| !it.range.is_empty()).collect();
    }
}

/// One step in the history of a process.
pub struct Step {
    pid: u32,
    time: u64,
    effect: Effect,
}

enum Effect {
    /// The bias is `None` for anything but the file.
    Map {
        range: Range<u64>,
        bias: Option<u64>,
    },
    Fork {
        parent: u32,
    },
    Exec,
}

impl Step {
    /// `is_binary` tells whether a mapping is of `binary`.
    pub fn new(notice: &Notice, binary: &Binary, is_binary: impl FnOnce(&Mapped) -> bool) -> Self {
        let effect = match &notice.change {
            Change::Map(mapped) => Effect::Map {
                range: mapped.start..mapped.start.saturating_add(mapped.size),
                bias: is_binary(mapped).then(|| bias(binary, mapped)).flatten(),
            },
            &Change::Fork { parent } => Effect::Fork { parent },
            Change::Exec => Effect::Exec,
        };
        Self { pid: notice.pid, time: notice.time, effect }
    }
}

/// Segments may share a page of the file, so a mapping belongs to the one that it overlaps most.
fn bias(binary: &Binary, mapped: &Mapped) -> Option<u64> {
    let end = mapped.offset.saturating_add(mapped.size);
    let code = binary.loads().iter().filter(|load| load.p_flags.0 & PF_X != 0);
    let overlaps = code.map(|load| {
        (end.min(load.p_offset + load.p_filesz).saturating_sub(mapped.offset.max(load.p_offset)), load)
    });
    let (_, load) = overlaps.filter(|&(size, _)| size > 0).max_by_key(|&(size, _)| size)?;
    Some(mapped.start.wrapping_sub(mapped.offset).wrapping_add(load.p_offset).wrapping_sub(load.p_vaddr))
}

/// The histories of all processes.
#[derive(Default)]
pub struct Spaces {
    /// Each process's steps, by rising time.
    histories: FxHashMap<u32, Vec<Step>>,
    /// The last answer for each process, and the times for which it holds.
    answers: FxHashMap<u32, (Range<u64>, Placement)>,
}

impl Spaces {
    /// Adds a step. Steps may come in any order.
    pub fn add(&mut self, step: Step) {
        if let Some((valid, _)) = self.answers.get_mut(&step.pid) {
            valid.end = valid.end.min(step.time);
        }
        let history = self.histories.entry(step.pid).or_default();
        history.insert(history.partition_point(|it| it.time <= step.time), step);
    }

    /// Where the file lay in process `pid` at `time`.
    pub fn placement(&mut self, pid: u32, time: u64) -> &Placement {
        let history = |pid| self.histories.get(&pid).map_or(&[][..], Vec::as_slice);
        let (valid, placement) = self.answers.entry(pid).or_default();
        if !valid.contains(&time) {
            let steps = history(pid);
            let (past, future) = steps.split_at(steps.partition_point(|it| it.time <= time));
            // With time going forward, only the steps since the last answer are new.
            let resumes = valid.end <= time && valid.start < valid.end;
            let known = if resumes { past.partition_point(|it| it.time < valid.end) } else { 0 };
            let before = if resumes { std::mem::take(placement) } else { Placement::default() };
            *placement = replay(before, &past[known..], history);
            *valid = past.last().map_or(0, |it| it.time)..future.first().map_or(u64::MAX, |it| it.time);
        }
        placement
    }
}

/// What `steps` make of `placement`.
fn replay<'a>(
    mut placement: Placement,
    mut steps: &'a [Step],
    history: impl Fn(u32) -> &'a [Step],
) -> Placement {
    // The mappings that count: those since the last `exec`, in this process and in those it was forked from.
    let mut generations = Vec::new();
    loop {
        let start = steps.iter().rposition(|it| !matches!(it.effect, Effect::Map { .. }));
        generations.push(&steps[start.map_or(0, |index| index + 1)..]);
        let Some(Step { time, effect, .. }) = start.map(|index| &steps[index]) else { break };
        placement = Placement::default();
        match *effect {
            Effect::Fork { parent } if generations.len() < MAX_GENERATIONS => {
                steps = history(parent);
                steps = &steps[..steps.partition_point(|it| it.time <= *time)];
            }
            _ => break,
        }
    }
    for step in generations.into_iter().rev().flatten() {
        if let Effect::Map { range, bias } = &step.effect {
            placement.cover(range);
            placement.0.extend(bias.map(|bias| Window { range: range.clone(), bias }));
        }
    }
    placement
}
