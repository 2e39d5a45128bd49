//! The planner's passes, in order, and the plan that they give.

use std::sync::Arc;

use goalc_base::{Error, ErrorKind, Result, files};
use goalc_tensor::FileFormat;
use hashbrown::HashMap;
use indicatif::HumanBytes;
use serde::{Deserialize, Serialize};

use super::cost::{self, Prices};
use super::estimate::{self, Estimate};
use super::schedule::{Schedule, Scheduler};
use super::stage::Stage;
use super::{join, masks, order};
use crate::ir::graph::{Graph, NodeId};
use crate::network::Objective;
use crate::stored;

/// Version 2 only adds operations and numbers to the graph, so a plan of version 1 is read as it is.
const FORMAT: stored::Format = stored::Format { name: "goalc program plan", version: 2 };
/// Repeating a shared product in each of its users is considered only in programs predicted to take this long.
const WORTH_SECOND_THOUGHTS: f64 = 5e7;
const MAX_SECOND_THOUGHTS: usize = 6;

/// What a plan is made for.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The user's limit, which is a promise.
    pub memory: Option<u64>,
    /// How many more ranks share the work, each under that limit.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub peers: usize,
    /// What the machine has, which is a goal when there is no limit.
    pub machine: u64,
    pub fuse: bool,
    pub objective: Objective,
    /// The most entries that any intermediate result may hold at once.
    pub max_elements: Option<u64>,
    /// For the search in products of many operands.
    pub seed: u64,
    /// The factor by which a sparse piece may exceed its estimate.
    pub caution: f64,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub for_gpu: bool,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Settings {
    /// The share of each of several ranks' memory that plans may fill. The rest is for what is in transit.
    pub const PLANNED_SHARE: f64 = 0.45;

    /// The bytes that tensors and workspace may take, on all ranks together.
    pub fn budget(&self) -> f64 {
        self.own_budget() * self.pooled()
    }

    fn pooled(&self) -> f64 {
        if self.peers > 0 { Self::PLANNED_SHARE * (self.peers + 1) as f64 } else { 1.0 }
    }

    /// The bytes past which a run is stopped, on all ranks together.
    pub fn ceiling(&self) -> Option<u64> {
        self.memory.map(|limit| (limit as f64 * self.pooled()) as u64)
    }

    /// What one rank may fill. The rest is for the process and its allocator.
    pub fn own_budget(&self) -> f64 {
        let limit = self.memory.unwrap_or(self.machine) as f64;
        limit - (limit / 4.0).min(24e6 + limit / 32.0)
    }

    pub(super) fn prices(&self) -> Prices {
        Prices { settings: *self, largest: None }
    }
}

/// The steps that compute a program, their loops, and their estimated sizes.
///
/// A plan fits any inputs of the shapes and types that it was made for. Clones share their memory.
/// `Display` shows the steps.
#[derive(Debug, Clone)]
pub struct Plan(#[doc(hidden)] pub Arc<Steps>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Steps {
    pub graph: Graph,
    pub estimates: Vec<Estimate>,
    pub stages: Vec<Stage>,
    /// The pairwise steps whose operands go to the kernel in reverse, which reverses the order of their result's modes.
    pub reversed: Vec<NodeId>,
    pub peak_bytes: f64,
    pub settings: Settings,
    /// A checksum of the program's graph before planning.
    pub source: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    header: stored::Header,
    checksum: u32,
    plan: Steps,
}

pub fn checksum(value: &impl Serialize) -> u32 {
    crc32fast::hash(&serde_json::to_vec(value).expect("plans hold only what JSON can"))
}

struct Planner<'a> {
    inputs: &'a HashMap<String, Estimate>,
    settings: Settings,
}

/// A graph of steps, and the estimate of each.
struct Ordered {
    graph: Graph,
    estimates: Vec<Estimate>,
}

impl Planner<'_> {
    fn estimated(&self, graph: Graph) -> Ordered {
        Ordered { estimates: estimate::of_graph(&graph, &|name| self.inputs[name].clone()), graph }
    }

    /// Masks are computed first, so that they can spare the rest some work.
    fn masks_first(&self, graph: Graph) -> Ordered {
        let Ordered { graph, estimates } = self.estimated(graph);
        self.estimated(graph.reachable(|node| (estimates[node].density() * 16.0) as u64))
    }

    fn ordered(&self, graph: &Graph, repeated: &[NodeId], prices: Prices) -> Ordered {
        let mut graph = graph.clone();
        if self.settings.fuse {
            let joined = self.masks_first(join::join(&graph, repeated));
            graph = masks::restrict(&joined.graph, &joined.estimates);
        }
        self.masks_first(order::order(&graph, &|name| self.inputs[name].clone(), prices))
    }

    fn scheduled(&self, Ordered { graph, estimates }: &Ordered) -> Schedule {
        let mut scheduler = Scheduler::new(graph, estimates, self.settings.prices(), self.settings.budget());
        if self.settings.fuse { scheduler.best() } else { scheduler.unfused() }
    }

    /// The shared products that are cheaper to leave to each user, which may never need them whole.
    fn repeated(&self, graph: &Graph, best: &mut Ordered) -> Vec<NodeId> {
        let prices = self.settings.prices();
        let cost = |ordered: &Ordered| prices.of_graph(&ordered.graph, &ordered.estimates);
        let mut repeated = Vec::new();
        if self.settings.fuse && cost(best) > WORTH_SECOND_THOUGHTS {
            let (uses, outputs) = (graph.uses(), graph.is_output());
            let mut shared: Vec<_> =
                graph.ids().filter(|&id| uses[id] > 1 && !outputs[id] && graph[id].op.is_product()).collect();
            shared.sort_by(|&a, &b| graph[b].elements().total_cmp(&graph[a].elements()));
            for id in shared.into_iter().take(MAX_SECOND_THOUGHTS) {
                let other = self.ordered(graph, &[&repeated[..], &[id]].concat(), prices);
                if cost(&other) < 0.8 * cost(best) {
                    *best = other;
                    repeated.push(id);
                }
            }
        }
        repeated
    }

    fn best(&self, graph: &Graph) -> (Ordered, Schedule) {
        let (prices, budget) = (self.settings.prices(), self.settings.budget());
        let mut ordered = self.ordered(graph, &[], prices);
        let repeated = self.repeated(graph, &mut ordered);
        let mut schedule = self.scheduled(&ordered);
        // When memory binds, an order with smaller results may beat the loops that the fastest order needs.
        if schedule.peak > budget || schedule.cost > 2.0 * prices.of_graph(&ordered.graph, &ordered.estimates) {
            let largest = self.settings.max_elements.map_or(f64::INFINITY, |most| 8.0 * most as f64).min(budget / 8.0);
            let other = self.ordered(graph, &repeated, Prices { largest: Some(largest), ..prices });
            if other.graph != ordered.graph {
                let other_schedule = self.scheduled(&other);
                if (other_schedule.peak.max(budget), other_schedule.cost) < (schedule.peak.max(budget), schedule.cost) {
                    (ordered, schedule) = (other, other_schedule);
                }
            }
        }
        (ordered, schedule)
    }

    /// Names a limit that the planner has been seen to meet.
    fn refusal(&self, graph: &Graph, ordered: &Ordered, limit: u64, mut peak: f64) -> Error {
        let mut enough = None;
        for _ in 0..8 {
            let with = |memory: u64| Settings { memory: Some(memory), ..self.settings };
            let mut limits = (0..).map(|step| round_up(peak / self.settings.pooled() * 1.03f64.powi(step)));
            let Some(memory) = limits.by_ref().take(40).find(|&memory| with(memory).budget() >= peak) else { break };
            peak = Planner { settings: with(memory), ..*self }.best(graph).1.peak;
            if peak <= with(memory).budget() {
                enough = Some(memory);
                break;
            }
            peak *= 1.1;
        }
        let bytes = |ids: &mut dyn Iterator<Item = NodeId>| {
            HumanBytes(ids.map(|id| cost::held(&ordered.graph[id], &ordered.estimates[id])).sum::<f64>() as u64)
        };
        let inputs = bytes(&mut ordered.graph.ids().filter(|&id| ordered.graph[id].is_input()));
        let outputs = bytes(&mut ordered.graph.outputs.iter().map(|(_, output)| output.node));
        let advice = match enough {
            Some(memory) => format!("a limit of {} would do", in_units(memory)),
            None => format!("it needs about {peak:.1e} bytes"),
        };
        let unfused = if self.settings.fuse { "" } else { " without fusion" };
        let (limit, ranks) = (HumanBytes(limit), self.settings.peers + 1);
        let each = if ranks > 1 { format!(" on each of {ranks} ranks") } else { String::new() };
        Error::new(
            ErrorKind::OutOfMemory,
            format!("the program cannot run in {limit} of memory{each}{unfused}: {advice}"),
        )
        .with(|message| message.note(format!("its inputs take {inputs}, and its outputs about {outputs}")))
    }
}

const UNITS: [(&str, u32); 4] = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];

/// Up to a whole number of the largest unit that has at least ten.
fn round_up(bytes: f64) -> u64 {
    let shift = UNITS.iter().map(|unit| unit.1).find(|&shift| bytes >= (10u64 << shift) as f64).unwrap_or(10);
    ((bytes / (1u64 << shift) as f64).ceil() as u64).saturating_mul(1 << shift)
}

fn in_units(bytes: u64) -> String {
    let (name, shift) = UNITS.into_iter().find(|unit| bytes.trailing_zeros() >= unit.1).unwrap_or(("B", 0));
    format!("{}{name}", bytes >> shift)
}

impl Plan {
    /// Plans a graph. The result depends on the arguments alone, so every rank finds the same plan.
    #[doc(hidden)]
    pub fn new(graph: &Graph, inputs: &HashMap<String, Estimate>, settings: Settings) -> Result<Self> {
        let planner = Planner { inputs, settings };
        let (ordered, schedule) = planner.best(graph);
        if let Some(most) = settings.max_elements.filter(|_| schedule.peak >= cost::FORBIDDEN) {
            return Err(Error::rejected(format!("no plan was found whose intermediates stay within {most} elements")));
        }
        if let Some(limit) = settings.memory.filter(|_| schedule.peak > settings.budget()) {
            return Err(planner.refusal(graph, &ordered, limit, schedule.peak));
        }
        tracing::debug!(stages = schedule.stages.len(), peak_bytes = schedule.peak, "planned");
        Ok(Self::from_parts(checksum(graph), ordered.graph, ordered.estimates, schedule, settings))
    }

    pub(super) fn from_parts(
        source: u32,
        graph: Graph,
        estimates: Vec<Estimate>,
        schedule: Schedule,
        settings: Settings,
    ) -> Self {
        let Schedule { stages, peak: peak_bytes, .. } = schedule;
        let reversed = super::layout::reversed_steps(&graph, &estimates);
        Self(Arc::new(Steps { graph, estimates, stages, reversed, peak_bytes, settings, source }))
    }

    /// The same steps under another memory limit, if they meet it.
    #[doc(hidden)]
    pub fn within(&self, limit: u64, peers: usize) -> Result<Self> {
        let settings = Settings { memory: Some(limit), peers, ..self.0.settings };
        if self.0.peak_bytes > settings.budget() {
            let (peak, limit) = (HumanBytes(self.peak_bytes()), HumanBytes(limit));
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                format!("this plan's tensors take {peak}, too much for a limit of {limit}"),
            ));
        }
        Ok(Self(Arc::new(Steps { settings, ..(*self.0).clone() })))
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

    /// How many parts of the work can be run alone: the iterations of the last stage, if that makes every output.
    pub fn slices(&self) -> u64 {
        let Some(stage) = self.0.stages.last() else { return 1 };
        let innermost = |node| {
            stage.roots.iter().any(|&r| stage.tasks[r].node == node && stage.tasks[r].depth == stage.loops.len())
        };
        let whole =
            self.0.graph.outputs.iter().all(|(_, output)| innermost(output.node) && !self.0.graph[output.node].drops);
        let count = stage.loops.iter().try_fold(1u64, |count, range| count.checked_mul(range.trips()));
        count.filter(|_| whole).unwrap_or(1)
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

    fn stored(&self) -> Stored {
        Stored { header: stored::Header::new(FORMAT), checksum: checksum(&*self.0), plan: (*self.0).clone() }
    }

    fn checked(stored: Stored, name: &str) -> Result<Self> {
        if checksum(&stored.plan) != stored.checksum {
            return Err(Error::unreadable(format!("{name} has been changed since it was written")));
        }
        Ok(Self(Arc::new(stored.plan)))
    }

    /// The plan as JSON, to keep or to send to another process.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.stored()).expect("plans hold only what JSON can")
    }

    /// The inverse of [`Plan::to_json`].
    pub fn from_json(text: &str) -> Result<Self> {
        Self::checked(stored::parse(text, "the text", FORMAT)?, "the plan")
    }

    /// Writes the plan as JSON.
    pub fn write(&self, path: &std::path::Path) -> Result<()> {
        stored::write(path, &self.stored())
    }

    /// Reads what [`Plan::write`] wrote.
    pub fn read(path: &std::path::Path) -> Result<Self> {
        Self::checked(stored::read(path, FORMAT)?, &path.display().to_string())
    }
}
