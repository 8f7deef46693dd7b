//! What a command that writes a binary has to tell.

use std::path::PathBuf;

use crate::{DebugOutcome, Fault, LostAttribute, Match, Overshadowed, Summary};

/// What a step wrote.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What was moved, what was left alone, and what that gained.
    pub summary: Summary,
    /// The size of the input in bytes.
    pub input_size: u64,
    /// The size of the output in bytes.
    pub output_size: u64,
    /// Input addresses at which the checker refused a first attempt. Their functions were left alone, so
    /// the output is sound, but each points to a bug in afterlink.
    pub checker_rejections: Vec<u64>,
    /// What the checker said at each of those addresses.
    pub checker_refusals: Vec<Refusal>,
    /// The set-id bits and extended attributes of the input that the output lacks.
    pub lost_attributes: Vec<LostAttribute>,
    /// How many processes the training command left running, which were then stopped. See
    /// [`supervise_process`](crate::supervise_process).
    pub processes_stopped: usize,
    /// How much of each profile applied. Counters of the same step are not listed, since they always do.
    pub matches: Vec<Match>,
    /// What became of the debug information, if the input has any and it was to be kept.
    pub debug_info: Option<DebugOutcome>,
    /// The allocator that the output loads first, if one was asked for.
    pub allocator: Option<PathBuf>,
    /// Where the time of training went, if the files that were tuned together held little of it.
    pub overshadowed: Option<Overshadowed>,
    /// The share of that time, from 0 to 1, that lay in `malloc` and its kin, if it is 5% or more.
    pub malloc_share: Option<f64>,
}

/// Why the checker refused the copy of a function.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Refusal {
    /// The input address concerned.
    pub address: u64,
    /// The symbol of the function there, still mangled.
    pub name: Option<String>,
    /// The first fault found there. Its output address is of the attempt that was refused.
    pub fault: Fault,
}

impl Outcome {
    /// Adds `refusals`, one for each address, and gives each the name of its function.
    pub(crate) fn add_refusals(&mut self, refusals: Vec<Refusal>) {
        let all = &mut self.checker_refusals;
        all.extend(refusals);
        all.sort_by_key(|refusal| refusal.address);
        all.dedup_by_key(|refusal| refusal.address);
        for refusal in all.iter_mut() {
            let mut functions = self.summary.left_alone.iter();
            let holder = functions.find(|it| (it.address..it.address + it.size).contains(&refusal.address));
            refusal.name = holder.and_then(|function| function.name.clone());
        }
        self.checker_rejections = all.iter().map(|refusal| refusal.address).collect();
    }
}
