//! A stage: a nest of loops that computes some nodes whole, and the nodes between them only in pieces.

use serde::{Deserialize, Serialize};

use crate::ir::graph::NodeId;

/// Runs over an index in blocks.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Loop {
    pub extent: u64,
    pub block: u64,
}

impl Loop {
    pub fn trips(self) -> u64 {
        self.extent.div_ceil(self.block)
    }

    pub fn range(self, trip: u64) -> std::ops::Range<u64> {
        trip * self.block..(trip * self.block).saturating_add(self.block).min(self.extent)
    }
}

/// For each mode or label, the loop that runs over it, if any. Loops count from the outermost.
pub(crate) type Binding = smallvec::SmallVec<[Option<u8>; 8]>;

/// The number of loops that must be entered before a piece with this binding is known.
pub(crate) fn depth_of(binding: &[Option<u8>]) -> usize {
    binding.iter().flatten().max().map_or(0, |&innermost| usize::from(innermost) + 1)
}

/// Tasks are numbered by their position in the stage.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Action {
    /// The node's value, from an earlier stage.
    Fetch,
    /// The current block of loop `along`, in one mode of another task's value.
    Slice { of: usize, mode: usize, along: u8 },
    /// The node's operation on these tasks' values.
    Compute(Vec<usize>),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub node: NodeId,
    pub action: Action,
    /// For each of the node's labels if it is computed, and each of its modes otherwise.
    pub binding: Binding,
    /// How many loops enclose it.
    pub depth: usize,
    /// Whether the rest of the iteration is skipped when the value is all zeros.
    pub guard: bool,
    /// Whether it is the transpose of its value when the two innermost loops around it trade blocks.
    pub mirrored: bool,
    /// The tasks whose values are not needed after this one.
    pub frees: Vec<usize>,
}

impl Task {
    pub fn sources(&self) -> &[usize] {
        match &self.action {
            Action::Fetch => &[],
            Action::Slice { of, .. } => std::slice::from_ref(of),
            Action::Compute(operands) => operands,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub loops: Vec<Loop>,
    /// So many of the outermost loops take their blocks in descending order only. Each such choice stands for all of its
    /// orders, since the one root is a sum whose terms they leave as they are.
    #[serde(skip)]
    pub ordered_loops: usize,
    /// By depth, and within one depth in the order to run them.
    pub tasks: Vec<Task>,
    /// The tasks whose pieces are put together: side by side along a loop over one of their modes, and added otherwise.
    pub roots: Vec<usize>,
    pub nanoseconds: f64,
    pub multiply_adds: f64,
    /// The most that the stage holds at once, its results included.
    pub bytes: f64,
}

impl Stage {
    /// The outer of the two loops that take each pair of blocks and its mirror image in turn.
    pub fn mirrored_loop(&self) -> Option<usize> {
        self.tasks.iter().find(|task| task.mirrored).map(|task| task.depth - 2)
    }

    /// The share of the iterations at a depth that the ordered loops leave.
    pub(super) fn visited_share(&self, depth: usize) -> f64 {
        let trips = self.loops.first().map_or(1.0, |first| first.trips() as f64);
        (1..depth.min(self.ordered_loops)).map(|outer| (trips + outer as f64) / (trips * (outer + 1) as f64)).product()
    }

    pub fn results(&self) -> impl Iterator<Item = NodeId> {
        self.roots.iter().map(|&root| self.tasks[root].node)
    }

    pub fn fetched(&self) -> impl Iterator<Item = NodeId> {
        self.tasks.iter().filter(|task| task.action == Action::Fetch).map(|task| task.node)
    }
}
