//! Strongly connected components, by Tarjan's algorithm.

use crate::search::{Step, depth_first};
use crate::{Cfg, NONE};

/// The strongly connected components of all blocks, reachable or not.
///
/// Components are numbered in topological order: no edge leads to a lower number.
///
/// ```
/// use afterlink_flow::{Cfg, components::Components};
///
/// let components = Components::new(&Cfg::from_lists(&[0], &[vec![1], vec![2], vec![1, 3], vec![]]));
/// assert_eq!(components.count(), 3);
/// assert_eq!(components.members(components.of(2)), [1, 2]);
/// assert!(components.is_cyclic(1) && components.is_terminal(2));
/// ```
#[derive(Clone, Debug)]
pub struct Components {
    of_block: Vec<u32>,
    members: Vec<u32>,
    components: Vec<Component>,
}

#[derive(Clone, Debug)]
struct Component {
    start: u32,
    end: u32,
    cyclic: bool,
    terminal: bool,
}

impl Components {
    /// Finds the components in linear time.
    pub fn new(cfg: &Cfg) -> Components {
        Self::over_edges(cfg, |_| true)
    }

    /// The components of the graph that has only the edges that `follow` accepts.
    pub(crate) fn over_edges(cfg: &Cfg, follow: impl Fn(u32) -> bool) -> Components {
        let count = cfg.block_count();
        let mut of_block = vec![NONE; count];
        let mut members = Vec::with_capacity(count);
        let mut components = Vec::with_capacity(count);
        // Blocks that await their component, and for each the lowest position here that it reaches.
        let mut open = Vec::with_capacity(count);
        let mut lowest = vec![NONE; count];
        let roots = cfg.entries().iter().copied().chain(cfg.blocks());
        depth_first(cfg, roots, &follow, |step| match step {
            Step::Enter { block, .. } => {
                lowest[block as usize] = open.len() as u32;
                open.push(block);
            }
            Step::Revisit { edge } => {
                let source = cfg.source(edge) as usize;
                lowest[source] = lowest[source].min(lowest[cfg.target(edge) as usize]);
            }
            Step::Leave { block, parent } => {
                let position = lowest[block as usize];
                if open[position as usize] == block {
                    let (id, start) = (components.len() as u32, members.len() as u32);
                    let mut component = Component { start, end: start, cyclic: false, terminal: true };
                    for member in open.drain(position as usize..) {
                        of_block[member as usize] = id;
                        lowest[member as usize] = NONE;
                        members.push(member);
                        component.end += 1;
                    }
                    for &member in &members[start as usize..] {
                        for edge in cfg.out_edges(member).filter(|&edge| follow(edge)) {
                            let inside = of_block[cfg.target(edge) as usize] == id;
                            component.cyclic |= inside;
                            component.terminal &= inside;
                        }
                    }
                    components.push(component);
                } else if let Some(parent) = parent {
                    lowest[parent as usize] = lowest[parent as usize].min(position);
                }
            }
        });
        components.reverse();
        of_block.iter_mut().for_each(|id| *id = components.len() as u32 - 1 - *id);
        Components { of_block, members, components }
    }

    /// The number of components.
    pub fn count(&self) -> usize {
        self.components.len()
    }

    /// The block's component.
    #[inline]
    pub fn of(&self, block: u32) -> u32 {
        self.of_block[block as usize]
    }

    /// The component's blocks, in depth-first preorder.
    #[inline]
    pub fn members(&self, component: u32) -> &[u32] {
        let component = &self.components[component as usize];
        &self.members[component.start as usize..component.end as usize]
    }

    /// Whether the component has a cycle: several blocks, or one that jumps to itself.
    #[inline]
    pub fn is_cyclic(&self, component: u32) -> bool {
        self.components[component as usize].cyclic
    }

    /// Whether no edge leaves the component: it is an exit block or an endless loop.
    #[inline]
    pub fn is_terminal(&self, component: u32) -> bool {
        self.components[component as usize].terminal
    }
}
