//! Runs a plan stage by stage, and plans the rest again when a tensor proves far from its estimate.

use std::ops::Range;
use std::time::Instant;

use goalc_base::{Error, ErrorKind, Result};
use goalc_planner::ir::graph::{Graph, NodeId, Op};
use goalc_planner::plan::estimate::Estimate;
use goalc_planner::plan::{Observed, Plan, Settings, Steps};
use goalc_tensor::Label;
use hashbrown::HashMap;

use super::backend::Backend;
use super::evaluation::Course;
use super::loops::StageRun;

/// An estimate that is out by more than this factor, either way, is not worth following.
const SURPRISE: f64 = 6.0;
/// Tensors with fewer entries cannot make a plan much worse than planning again would.
const FEWEST_THAT_MATTER: f64 = 20_000.0;
const MAX_REPLANS: usize = 16;
/// Each time that a stage outgrows the memory limit, sparse pieces are planned this many times smaller.
const MORE_CAUTION: f64 = 4.0;
const MOST_CAUTION: f64 = 200.0;
const MOST_BINS: u64 = 1 << 16;

/// Tensors by name.
pub(crate) type Named<V> = HashMap<String, V>;

/// One plan that was followed, what its stages did, and why it was left before its end.
#[derive(Debug, Clone)]
pub(crate) struct Leg {
    pub plan: Plan,
    pub observed: Vec<Observed>,
    pub left_because: Option<String>,
}

/// A run's outputs, in the program's order, and its course.
pub(crate) struct Finished<V> {
    pub outputs: Vec<(String, V)>,
    pub course: Course,
}

/// The statistics of a graph's inputs. Where there is nothing to choose, they are not worth a pass over the entries.
pub(super) fn measure<B: Backend>(
    backend: &mut B,
    graph: &Graph,
    inputs: &Named<B::Value>,
    settings: Settings,
) -> Result<Named<Estimate>> {
    let detailed = graph.nodes.iter().map(|node| node.operands.len()).sum::<usize>() > 2 || settings.memory.is_some();
    let mut estimates = Named::new();
    for node in &graph.nodes {
        let Op::Input { name, .. } = &node.op else { continue };
        let (value, outline) = (&inputs[name], backend.outline(&inputs[name]));
        let entries = if detailed && outline.dense { backend.nnz(value)? } else { outline.stored };
        let mut estimate = Estimate::uniform(&outline.shape, entries as f64, outline.dense);
        for (mode, &extent) in outline.shape.iter().enumerate().filter(|_| detailed && !outline.dense) {
            estimate.observe(mode, &backend.histogram(value, mode, extent.min(MOST_BINS) as usize)?);
        }
        estimates.insert(name.clone(), estimate);
    }
    Ok(estimates)
}

/// Runs a plan, or only some slices of it. Each input is dropped after its last use.
pub(crate) fn execute<B: Backend>(
    backend: &mut B,
    plan: &Plan,
    mut inputs: Named<B::Value>,
    slices: Option<&[Range<u64>]>,
) -> Result<Finished<B::Value>> {
    let (mut plan, mut legs) = (plan.clone(), Vec::new());
    // The caller may keep the inputs, so they count against the limit to the end.
    let given: u64 = inputs.values().map(|value| backend.outline(value).bytes).sum();
    let mut foreign: Vec<String> = inputs.keys().cloned().collect();
    foreign.sort();
    loop {
        let wholes = bind(backend, &plan.0, std::mem::take(&mut inputs))?;
        let may_replan = slices.is_none() && legs.len() < MAX_REPLANS;
        let mut run =
            Run { backend, steps: &plan.0, wholes, observed: Vec::new(), given, foreign: &foreign, may_replan };
        let Some((reason, settings)) = run.stages(slices)? else {
            let outputs = run.outputs()?;
            legs.push(Leg { observed: run.observed, plan: plan.clone(), left_because: None });
            return Ok(Finished { outputs, course: Course(legs) });
        };
        tracing::info!(reason, "planning the rest again");
        let (rest, observed);
        (rest, inputs, observed) = run.rest(legs.len());
        legs.push(Leg { plan: plan.clone(), observed, left_because: Some(reason) });
        plan = Plan::new(&rest, &measure(backend, &rest, &inputs, settings)?, settings)?;
    }
}

fn bind<B: Backend>(backend: &B, steps: &Steps, mut inputs: Named<B::Value>) -> Result<Vec<Option<B::Value>>> {
    let mut wholes = vec![None; steps.graph.nodes.len()];
    for (whole, node) in wholes.iter_mut().zip(&steps.graph.nodes) {
        let Op::Input { name, .. } = &node.op else { continue };
        let value = inputs.remove(name).ok_or_else(|| Error::rejected(format!("the plan needs an input `{name}`")))?;
        let given = backend.outline(&value);
        if (&given.shape[..], given.dtype) != (node.shape(), node.dtype) {
            let (planned, given) =
                (format!("{} {:?}", node.dtype, node.shape()), format!("{} {:?}", given.dtype, given.shape));
            return Err(Error::rejected(format!("the plan was made for `{name}` as {planned}, but it is {given}")));
        }
        *whole = Some(value);
    }
    Ok(wholes)
}

struct Run<'a, B: Backend> {
    backend: &'a mut B,
    steps: &'a Steps,
    wholes: Vec<Option<B::Value>>,
    observed: Vec<Observed>,
    /// The bytes and the sorted names of the caller's inputs.
    given: u64,
    foreign: &'a [String],
    may_replan: bool,
}

impl<B: Backend> Run<'_, B> {
    /// Runs to the end, or until there is a reason to plan again, with these settings.
    fn stages(&mut self, slices: Option<&[Range<u64>]>) -> Result<Option<(String, Settings)>> {
        let Steps { graph, stages, settings, .. } = self.steps;
        let is_output = graph.is_output();
        let mut last_reader = vec![None; graph.nodes.len()];
        for (number, stage) in stages.iter().enumerate() {
            stage.fetched().for_each(|node| last_reader[node] = Some(number));
        }
        let mut arrived: Vec<NodeId> = graph.ids().filter(|&id| graph[id].is_input()).collect();
        let mut held = self.given + arrived.iter().map(|&id| self.own_bytes(id)).sum::<u64>();
        for (number, stage) in stages.iter().enumerate() {
            for node in arrived.into_iter().filter(|&node| last_reader[node].is_some()) {
                if let Some(reason) = self.surprise(node)? {
                    return Ok(Some((reason, *settings)));
                }
            }
            let (start, done) = (Instant::now(), self.backend.multiply_adds()?);
            let room = settings.ceiling().map(|limit| limit.saturating_sub(held));
            let run = StageRun::new(self.backend, self.steps, stage, &self.wholes);
            let (results, mut observed) = match run.run(room, slices.filter(|_| number + 1 == stages.len())) {
                Err(error)
                    if error.kind() == ErrorKind::OutOfMemory
                        && self.may_replan
                        && settings.fuse
                        && settings.caution < MOST_CAUTION =>
                {
                    let settings = Settings { caution: settings.caution * MORE_CAUTION, ..*settings };
                    return if stage.tasks.iter().all(|task| self.steps.estimates[task.node].dense) {
                        Err(error)
                    } else {
                        Ok(Some((error.message().to_owned(), settings)))
                    };
                }
                outcome => outcome?,
            };
            for node in stage.fetched().filter(|&node| last_reader[node] == Some(number) && !is_output[node]) {
                held -= self.own_bytes(node);
                self.wholes[node].take().into_iter().for_each(|value| self.backend.release(value));
            }
            arrived = stage.results().collect();
            for (&node, value) in arrived.iter().zip(results) {
                self.wholes[node] =
                    Some(if last_reader[node].is_some() { self.backend.compact(&value)? } else { value });
                held += self.own_bytes(node);
            }
            observed.multiply_adds = self.backend.multiply_adds()? - done;
            (observed.seconds, observed.remarks) = (start.elapsed().as_secs_f64(), self.backend.remarks());
            tracing::debug!(stage = number, observed.multiply_adds, observed.seconds, "finished");
            self.observed.push(observed);
        }
        Ok(None)
    }

    /// The bytes of a whole value, unless it is the caller's or a view.
    fn own_bytes(&self, node: NodeId) -> u64 {
        let outline = self.wholes[node].as_ref().map(|value| self.backend.outline(value));
        match (&self.steps.graph[node].op, outline) {
            (Op::Input { name, .. }, _) if self.foreign.binary_search(name).is_ok() => 0,
            (Op::Window(_), Some(outline)) if outline.dense => 0,
            (_, outline) => outline.map_or(0, |outline| outline.bytes),
        }
    }

    fn surprise(&mut self, node: NodeId) -> Result<Option<String>> {
        let (Some(value), true) = (&self.wholes[node], self.may_replan) else { return Ok(None) };
        let (estimate, outline) = (&self.steps.estimates[node], self.backend.outline(value));
        let (expected, actual) =
            (if estimate.dense { estimate.elements() } else { estimate.entries }, outline.stored as f64);
        let (smaller, larger) = (expected.min(actual), expected.max(actual));
        let name = self.steps.graph.name(node);
        let far = larger > SURPRISE * smaller && larger > FEWEST_THAT_MATTER;
        Ok(far.then(|| format!("{name} has {actual} entries, not the {expected:.0} estimated")))
    }

    fn outputs(&mut self) -> Result<Vec<(String, B::Value)>> {
        self.backend.limit(None);
        let mut outputs = Vec::new();
        for (name, output) in &self.steps.graph.outputs {
            let value = self.wholes[output.node].as_ref().expect("outputs are never freed");
            let (own, mut shape) = (self.steps.graph[output.node].shape(), vec![0; output.labels.len()]);
            output.labels.iter().zip(own).for_each(|(&place, &extent)| shape[place as usize] = extent);
            let written: Vec<Label> = (0..shape.len() as Label).collect();
            outputs.push((name.clone(), self.backend.broadcast((value, &output.labels), &written, &shape)?));
        }
        Ok(outputs)
    }

    /// What is left to compute, as a graph whose inputs are the values at hand.
    fn rest(self, leg: usize) -> (Graph, Named<B::Value>, Vec<Observed>) {
        let (mut graph, mut inputs) = (self.steps.graph.clone(), Named::new());
        let indices = graph.index_names();
        for (id, value) in self.wholes.into_iter().enumerate().filter_map(|(id, value)| Some((id, value?))) {
            let mut name = graph.name(id);
            if !graph[id].is_input() {
                name += &"'".repeat(if graph.names[id].is_some() { 0 } else { leg + 1 });
                let node = &mut graph.nodes[id];
                node.op = Op::Input { name: name.clone(), indices: indices[id][..node.order].to_vec() };
                node.operands.clear();
                node.extents.truncate(node.order);
                node.drops = false;
            }
            inputs.insert(name, value);
        }
        (graph.reachable(|_| 0), inputs, self.observed)
    }
}
