//! Whether one place in a function can lead to another.

use afterlink_flow::reach::{Point, Reachability};

use super::{FunctionGraph, select};

/// Finds the instruction at an address.
pub(super) type Locate<'a> = dyn Fn(u64) -> Option<Point> + 'a;

/// A question about places. A place is a block's name or, in machine code, an instruction's `0x` address.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// Where paths may start: one place, or several with commas between them.
    pub from: String,
    /// Where they must end.
    pub to: String,
    /// Places, or lists of them, whose blocks no path may leave.
    pub exclude: Vec<String>,
}

/// The answer to a [`Query`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The blocks of a path, with both of its ends.
    Reachable(Vec<u32>),
    /// There is no path.
    Unreachable,
}

impl Query {
    pub(super) fn places(&self) -> Vec<&str> {
        [&self.from, &self.to].into_iter().chain(&self.exclude).map(String::as_str).collect()
    }

    /// Returns `None` if the function lacks one of the places.
    pub(super) fn answer(&self, graph: &FunctionGraph<'_>, locate: &Locate<'_>) -> Option<Answer> {
        let named = |name: &str| graph.cfg.blocks().find(|&block| graph.name_of(block) == name);
        let place = |text: &str| {
            let block = named(text).or_else(|| named(text.strip_prefix('%')?.trim_matches('"')));
            let instruction = select::address(text).and_then(locate);
            instruction.or(block.map(|block| Point { block, position: 0 }))
        };
        // A quoted label may have a comma in it.
        let list = |text: &str| match place(text) {
            Some(point) => Some(vec![point]),
            None => text.split(',').map(|item| place(item.trim())).collect(),
        };
        let (from, to) = (list(&self.from)?, place(&self.to)?);
        let excluded = self.exclude.iter().map(|text| list(text)).collect::<Option<Vec<_>>>()?;
        let excluded: Vec<u32> = excluded.iter().flatten().map(|point| point.block).collect();

        let mut reach = Reachability::new(graph.cfg);
        if !reach.instructions(&from, to, &excluded) {
            return Some(Answer::Unreachable);
        }
        // A start that lies after the target in its block must go round a loop to get there.
        let is_past = |point: &&Point| point.block == to.block && point.position > to.position;
        let starts: Vec<u32> = from.iter().filter(|point| !is_past(point)).map(|point| point.block).collect();
        let path = reach.path(&starts, &[to.block], &excluded).or_else(|| {
            let around = reach.path(graph.cfg.successors(to.block), &[to.block], &excluded)?;
            Some([vec![to.block], around].concat())
        });
        path.map(Answer::Reachable)
    }
}
