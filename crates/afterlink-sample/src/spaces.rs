//! Where code lies in each process, at each time.
//!
//! Every processor has its own stream of records, so a sample may be read long after a later `exec`. Each
//! process therefore keeps its history, and a look-up names a time.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::record::{Change, Mapped, Notice};

/// In a damaged file, processes may be each other's parents.
const MAX_GENERATIONS: usize = 1024;

/// A stretch of executable memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub range: Range<u64>,
    /// The run-time address less the address that evidence is kept under; `None` for code of no interest.
    pub bias: Option<u64>,
}

/// The executable memory of one process at one time, by rising address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement(Vec<Window>);

impl Placement {
    pub fn window(&self, address: u64) -> Option<&Window> {
        let window = self.0.get(self.0.partition_point(|it| it.range.end <= address))?;
        window.range.contains(&address).then_some(window)
    }

    /// The address under which evidence about a run-time address is kept.
    pub fn translate(&self, address: u64) -> Option<u64> {
        Some(address.wrapping_sub(self.window(address)?.bias?))
    }

    /// Adds `window` over whatever lay there.
    fn map(&mut self, window: &Window) {
        let Range { start, end } = window.range;
        if start >= end {
            return;
        }
        let covered = self.0.partition_point(|it| it.range.end <= start)
            ..self.0.partition_point(|it| it.range.start < end);
        let old = &self.0[covered.clone()];
        let before = old.first().map(|it| Window { range: it.range.start..start, bias: it.bias });
        let after = old.last().map(|it| Window { range: end..it.range.end, bias: it.bias });
        let pieces = [before, Some(window.clone()), after].into_iter().flatten();
        self.0.splice(covered, pieces.filter(|it| !it.range.is_empty()));
    }
}

/// One step in the history of a process.
pub struct Step {
    pid: u32,
    time: u64,
    effect: Effect,
}

enum Effect {
    Map(Window),
    Exit,
    Fork {
        parent: u32,
    },
    /// All earlier steps no longer count, as after `exec`.
    Reset(Arc<Placement>),
}

impl Step {
    /// `bias` gives the [`Window::bias`] of a mapping.
    pub fn new(notice: &Notice, bias: impl FnOnce(&Mapped) -> Option<u64>) -> Self {
        let effect = match &notice.change {
            Change::Map(mapped) => Effect::Map(Window {
                range: mapped.start..mapped.start.saturating_add(mapped.size),
                bias: bias(mapped),
            }),
            &Change::Fork { parent } => Effect::Fork { parent },
            Change::Exec => Effect::Reset(Arc::default()),
            Change::Exit => Effect::Exit,
        };
        Self { pid: notice.pid, time: notice.time, effect }
    }
}

/// The histories of all processes.
#[derive(Default)]
pub struct Spaces {
    /// Each process's steps, by rising time.
    histories: FxHashMap<u32, Vec<Step>>,
    /// The last answer for each process, and the times for which it holds.
    answers: FxHashMap<u32, (Range<u64>, Arc<Placement>)>,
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

    /// What lay where in process `pid` at `time`.
    pub fn placement(&mut self, pid: u32, time: u64) -> &Arc<Placement> {
        let history = |pid| self.histories.get(&pid).map_or(&[][..], Vec::as_slice);
        let (valid, placement) = self.answers.entry(pid).or_default();
        if !valid.contains(&time) {
            let steps = history(pid);
            let (past, future) = steps.split_at(steps.partition_point(|it| it.time <= time));
            // With time going forward, only the steps since the last answer are new.
            let resumes = valid.end <= time && valid.start < valid.end;
            let known = if resumes { past.partition_point(|it| it.time < valid.end) } else { 0 };
            let before = if resumes { std::mem::take(placement) } else { Arc::default() };
            *placement = replay(before, &past[known..], history);
            *valid = past.last().map_or(0, |it| it.time)..future.first().map_or(u64::MAX, |it| it.time);
        }
        placement
    }

    /// Forgets the past up to `time`, which no later look-up may precede. A build starts processes without end.
    pub fn forget_until(&mut self, time: u64) {
        let mut living = Vec::new();
        for (&pid, history) in &self.histories {
            if !history.last().is_some_and(|it| it.time <= time && matches!(it.effect, Effect::Exit)) {
                living.push(pid);
            }
        }
        let placements: Vec<_> = living.iter().map(|&pid| self.placement(pid, time).clone()).collect();
        let mut old = std::mem::take(self).histories;
        for (pid, placement) in living.into_iter().zip(placements) {
            let mut history = old.remove(&pid).unwrap_or_default();
            history.retain(|it| it.time > time);
            history.insert(0, Step { pid, time: 0, effect: Effect::Reset(placement) });
            self.histories.insert(pid, history);
        }
    }
}

/// What `steps` make of `placement`.
fn replay<'a>(
    mut placement: Arc<Placement>,
    mut steps: &'a [Step],
    history: impl Fn(u32) -> &'a [Step],
) -> Arc<Placement> {
    // The mappings that count: those since the last `exec`, in this process and in those it was forked from.
    let mut generations = Vec::new();
    loop {
        let start = steps.iter().rposition(|it| matches!(it.effect, Effect::Fork { .. } | Effect::Reset(_)));
        generations.push(&steps[start.map_or(0, |index| index + 1)..]);
        let Some(Step { time, effect, .. }) = start.map(|index| &steps[index]) else { break };
        placement = if let Effect::Reset(first) = effect { first.clone() } else { Arc::default() };
        match *effect {
            Effect::Fork { parent } if generations.len() < MAX_GENERATIONS => {
                steps = history(parent);
                steps = &steps[..steps.partition_point(|it| it.time <= *time)];
            }
            _ => break,
        }
    }
    for step in generations.into_iter().rev().flatten() {
        if let Effect::Map(window) = &step.effect {
            Arc::make_mut(&mut placement).map(window);
        }
    }
    placement
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_keeps_the_mappings_of_a_parent_that_is_forgotten() {
        let mut spaces = Spaces::default();
        let map = |range| Effect::Map(Window { range, bias: Some(100) });
        let steps =
            [(1, map(1000..2000)), (2, Effect::Fork { parent: 1 }), (1, Effect::Exit), (2, map(3000..4000))];
        for (time, (pid, effect)) in (1..).zip(steps) {
            spaces.add(Step { pid, time, effect });
        }
        spaces.forget_until(3);
        assert_eq!(Vec::from_iter(spaces.histories.keys()), [&2]);
        assert_eq!(spaces.placement(2, 3).translate(3000), None);
        assert_eq!([1000, 3000].map(|it| spaces.placement(2, 4).translate(it)), [Some(900), Some(2900)]);
    }
}
