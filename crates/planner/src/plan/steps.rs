//! A finished plan: its steps, and what can be asked of it.

use std::sync::Arc;

use goalc_base::{Error, Result, files};
use goalc_tensor::FileFormat;
use serde::{Deserialize, Serialize};

use super::estimate::{self, Estimate};
use super::fusion::{self, Fusion, Kernel};
use super::sequence::StageSequence;
use super::settings::Settings;
use super::stage::Stage;
use super::{cost, layout};
use crate::ir::graph::{Graph, NodeId, Op, Operand};

/// The steps that compute a program, their loops, and their estimated sizes.
///
/// A plan fits any inputs of the shapes and types that it was made for. Clones share their memory.
/// `Display` shows the steps.
#[derive(Debug, Clone)]
pub struct Plan(#[doc(hidden)] pub Arc<Steps>);

/// Plans of versions 1 and 2 were saved as this, so serde skips all that has been added to it since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub graph: Graph,
    /// The program's own graph, if the steps rest on the distributive law, which holds only for finite values.
    #[serde(skip)]
    pub written: Option<Graph>,
    pub estimates: Vec<Estimate>,
    pub stages: Vec<Stage>,
    #[serde(skip)]
    pub fusions: Vec<Fusion>,
    /// The pairwise steps whose operands go to the kernel in reverse, which reverses the order of their result's modes.
    pub reversed: Vec<NodeId>,
    pub peak_bytes: f64,
    pub settings: Settings,
    /// A checksum of the program's graph before planning.
    pub source: u32,
}

pub fn checksum(value: &impl Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(value).expect("plans hold only what JSON can"))
}

impl Steps {
    /// Whether the estimates, which allow for uneven pieces and for workspace, pass the memory that there is. Such a
    /// plan is run in the hope that they are too high.
    pub fn exceeds_budget(&self) -> bool {
        self.peak_bytes > self.settings.budget()
    }

    /// The predicted time that tiles could shorten. A chain makes use of a pattern's blocks by itself.
    pub fn nanoseconds_outside_chains(&self) -> f64 {
        let of = |stages: &[Stage]| stages.iter().map(|stage| stage.nanoseconds).sum::<f64>();
        let chains = self.fusions.iter().filter(|fusion| matches!(fusion.kernel, Kernel::Chain(_)));
        of(&self.stages) - chains.map(|chain| of(&self.stages[chain.stages.clone()])).sum::<f64>()
    }

    /// The stage whose iterations are the plan's [slices](Plan::slices).
    pub fn sliced_stage(&self) -> Option<usize> {
        let (graph, number) = (&self.graph, self.stages.iter().rposition(|stage| !stage.loops.is_empty())?);
        let stage = &self.stages[number];
        let is_innermost = |node: NodeId| {
            stage.roots.iter().any(|&r| stage.tasks[r].node == node && stage.tasks[r].depth == stage.loops.len())
        };
        let unscaled = |&node: &NodeId| match (&graph[node].op, &graph[node].operands[..]) {
            (Op::Sum(_), [only]) => Some(only.node),
            (Op::Divide, [numerator, by]) if matches!(graph[by.node].op, Op::Constant(_)) => Some(numerator.node),
            _ => None,
        };
        let is_made = |(_, output): &(String, Operand)| {
            std::iter::successors(Some(output.node), unscaled).take_while(|&node| !graph[node].drops).any(is_innermost)
        };
        graph.outputs.iter().all(is_made).then_some(number)
    }

    /// The memory that a node's whole value is expected to take.
    pub fn estimated_bytes(&self, node: NodeId) -> f64 {
        cost::held(&self.graph[node], &self.estimates[node])
    }

    /// The estimate on which the order of the products rests. A sample may have corrected it since.
    pub fn estimate_before_sampling(&self, node: NodeId) -> Estimate {
        match &self.graph[node] {
            input if input.is_input() => self.estimates[node].clone(),
            computed => estimate::of_node(computed, &self.estimates),
        }
    }
}

impl Plan {
    /// `source` is the checksum of the graph before planning.
    pub(super) fn from_parts(
        source: u32,
        graph: Graph,
        written: Option<Graph>,
        estimates: Vec<Estimate>,
        sequence: StageSequence,
        settings: Settings,
    ) -> Self {
        let StageSequence { stages, peak: peak_bytes, .. } = sequence;
        let fusions = fusion::find(&graph, &estimates, &stages);
        let reversed = layout::reversed_steps(&graph, &estimates);
        Self(Arc::new(Steps { graph, written, estimates, stages, fusions, reversed, peak_bytes, settings, source }))
    }

    /// The same steps for a device that knows no tiles.
    #[doc(hidden)]
    pub fn without_tiles(&self) -> Self {
        let settings = Settings { tiles: false, originals: 0, ..self.0.settings };
        if self.0.settings.tiles { Self(Arc::new(Steps { settings, ..(*self.0).clone() })) } else { self.clone() }
    }

    /// The estimated multiply-adds.
    pub fn multiply_adds(&self) -> f64 {
        self.0.stages.iter().map(|stage| stage.multiply_adds).sum()
    }

    /// The estimated time on one core.
    pub fn seconds(&self) -> f64 {
        self.0.stages.iter().map(|stage| stage.nanoseconds).sum::<f64>() / 1e9
    }

    /// The most memory that inputs, results and workspace are expected to take at once.
    pub fn peak_bytes(&self) -> u64 {
        self.0.peak_bytes as u64
    }

    /// How many parts of the work can be run alone: the iterations of the last stage with loops, if that makes every
    /// output, up to a number that multiplies or divides it.
    pub fn slices(&self) -> u64 {
        let trips =
            |stage: usize| self.0.stages[stage].loops.iter().try_fold(1u64, |all, own| all.checked_mul(own.trips()));
        self.0.sliced_stage().and_then(trips).unwrap_or(1)
    }

    /// Finds out, before the run, whether so many ranks could write an output to a file: whether its folder takes new
    /// files, its format holds the shape and, if that format is dense, the elements fit in memory.
    #[doc(hidden)]
    pub fn ensure_writable(&self, output: &str, path: &std::path::Path, ranks: usize) -> Result<()> {
        let (graph, format) = (&self.0.graph, FileFormat::of(path)?);
        let known = graph.outputs.iter().find(|(name, _)| name == output);
        let node = &graph[known.ok_or_else(|| Error::usage(format!("the plan has no output `{output}`")))?.1.node];
        format.ensure_holds(node.shape())?;
        format.ensure_room(node.shape(), node.dtype, ranks)?;
        files::ensure_writable(path)
    }
}
