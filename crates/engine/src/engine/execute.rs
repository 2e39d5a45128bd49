//! Runs a plan stage by stage. The rest is planned again when a tensor proves far from its estimate, or a stage runs
//! out of memory.

use std::ops::Range;
use std::time::Instant;

use goalc_base::{Error, ErrorKind, Result};
use goalc_planner::ir::graph::{Graph, NodeId, Op};
use goalc_planner::plan::fusion::Fusion;
use goalc_planner::plan::stage::{Stage, Task};
use goalc_planner::plan::{Observed, Plan, Settings, Steps, Tried};
use goalc_tensor::Label;

use super::backend::{Backend, Named};
use super::history::{PlanAttempt, RunHistory};
use super::loops::{Room, StageRun};
use super::planning;
use super::reuse::Reuse;

/// An estimate that is out by more than this factor, either way, is not worth following.
const MISESTIMATE_FACTOR: f64 = 6.0;
/// Tensors with fewer entries cannot make a plan much worse than planning again would.
const FEWEST_ENTRIES_TO_REPLAN: f64 = 20_000.0;
/// Nor can a tensor that proves smaller, if the rest is predicted to take no longer than this anyway.
const BRIEF_REST_NS: f64 = 2e6;
/// Bounds the time that one run spends on planning for misestimates.
const MAX_REPLANS: usize = 16;

/// A run's outputs, in the program's order, and how it got to them.
pub(crate) struct Finished<V> {
    pub outputs: Vec<(String, V)>,
    pub history: RunHistory,
}

/// What one or more stages have made.
struct Advance<V> {
    nodes: Vec<NodeId>,
    results: Vec<V>,
    /// One for each stage.
    observed: Vec<Observed>,
}

/// Why a plan is left before its end.
enum Interruption {
    Misestimate(String),
    OutOfMemory(Error),
}

/// Runs a plan, or only some slices of it. Each input is dropped after its last use.
pub(crate) fn execute<B: Backend>(
    backend: &mut B,
    plan: &Plan,
    mut inputs: Named<B::Value>,
    slices: Option<&[Range<u64>]>,
    reuse: &mut Reuse<B::Value>,
) -> Result<Finished<B::Value>> {
    plan.ensure_dense_results_fit()?;
    let (mut plan, mut attempts, mut tried) = (plan.clone(), Vec::new(), Tried::default());
    // The caller may keep the inputs, so they count against the limit to the end.
    let given = plan.0.settings.originals + inputs.values().map(|value| backend.outline(value).bytes).sum::<u64>();
    let mut foreign: Vec<String> = inputs.keys().cloned().collect();
    foreign.sort();
    let mut has_run_out = false;
    loop {
        let wholes = bind(backend, &plan.0, std::mem::take(&mut inputs))?;
        // Slices are numbered by one plan. After running out of memory, a first choice of plan would only do so again.
        let may_replan = slices.is_none() && attempts.len() < MAX_REPLANS && !has_run_out;
        let mut run =
            Run { backend, steps: &plan.0, wholes, observed: Vec::new(), given, foreign: &foreign, may_replan };
        let interruption = match run.stages(slices, reuse)? {
            Some(Interruption::OutOfMemory(error)) if slices.is_some() => return Err(error),
            Some(interruption) => interruption,
            None => {
                let outputs = run.outputs()?;
                attempts.push(PlanAttempt { observed: run.observed, plan: plan.clone(), left_because: None });
                return Ok(Finished { outputs, history: RunHistory(attempts) });
            }
        };
        let reason = match &interruption {
            Interruption::Misestimate(reason) => reason.clone(),
            Interruption::OutOfMemory(error) => error.message().to_owned(),
        };
        tracing::info!(reason, "planning the rest again");
        // The next plan numbers its nodes anew.
        *reuse = Reuse::default();
        let (rest, observed);
        (rest, inputs, observed) = run.rest(attempts.len());
        attempts.push(PlanAttempt { plan: plan.clone(), observed, left_because: Some(reason) });
        // What has been computed may be infinite, so the rest is not rewritten.
        let settings = Settings { as_written: true, ..plan.0.settings };
        plan = match interruption {
            Interruption::Misestimate(_) => {
                planning::plan(backend, &rest, &inputs, settings, |request| request.plan())?
            }
            Interruption::OutOfMemory(error) => {
                has_run_out = true;
                backend.drop_caches();
                tried.add(&plan.0);
                planning::plan(backend, &rest, &inputs, settings, |request| request.plan_after(&tried, error))?
            }
        };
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
    /// Whether a misestimate is a reason to plan again.
    may_replan: bool,
}

impl<B: Backend> Run<'_, B> {
    /// Runs to the end, or until there is a reason to plan again.
    fn stages(&mut self, slices: Option<&[Range<u64>]>, reuse: &mut Reuse<B::Value>) -> Result<Option<Interruption>> {
        let Steps { graph, stages, settings, .. } = self.steps;
        let is_output = graph.is_output();
        let mut last_reader = vec![None; graph.nodes.len()];
        let mut is_needed = vec![false; stages.len()];
        for (number, stage) in stages.iter().enumerate().rev() {
            let is_missing =
                |node: NodeId| (is_output[node] || last_reader[node].is_some()) && !reuse.values.contains_key(&node);
            is_needed[number] = reuse.values.is_empty() || stage.results().any(is_missing);
            stage.fetched().filter(|_| is_needed[number]).for_each(|node| _ = last_reader[node].get_or_insert(number));
        }
        reuse.values.iter().for_each(|(&node, value)| self.wholes[node] = Some(value.clone()));
        let mut arrived: Vec<NodeId> = graph.ids().filter(|&id| graph[id].is_input()).collect();
        // A plan that passes its budget is stopped only by the memory that the process really takes, or by the GPU's.
        let ceiling = settings.ceiling().filter(|_| !self.steps.exceeds_budget() || settings.for_gpu);
        // The size of a value on ranks may become known better later, so each is charged what it was at first.
        let mut charged = vec![0; graph.nodes.len()];
        arrived.iter().chain(reuse.values.keys()).for_each(|&id| charged[id] = self.own_bytes(id));
        let mut held = charged.iter().sum::<u64>();
        for (number, stage) in stages.iter().enumerate() {
            if number < self.observed.len() {
                continue;
            } else if !is_needed[number] {
                let (tasks, remarks) = (vec![(0, 0); stage.tasks.len()], vec!["kept from the last call".to_owned()]);
                self.observed.push(Observed { tasks, remarks, ..Observed::default() });
                self.backend.end_stage();
                continue;
            }
            let is_rest_brief = || stages[number..].iter().map(|stage| stage.nanoseconds).sum::<f64>() < BRIEF_REST_NS;
            for node in arrived.into_iter().filter(|&node| last_reader[node].is_some()) {
                if let Some(reason) = self.misestimate(node, &is_rest_brief) {
                    return Ok(Some(Interruption::Misestimate(reason)));
                }
            }
            let (start, done) = (Instant::now(), self.backend.multiply_adds()?);
            let room = Room { held, free: ceiling.map(|limit| limit.saturating_sub(self.given + held)) };
            let Advance { nodes, results, mut observed } = match self.advance(number, room, slices) {
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    return Ok(Some(Interruption::OutOfMemory(error)));
                }
                outcome => outcome?,
            };
            let end = number + observed.len();
            let is_done = |&node: &NodeId| last_reader[node].is_some_and(|last| last < end) && !is_output[node];
            for node in stages[number..end].iter().flat_map(Stage::fetched).filter(is_done) {
                held -= std::mem::take(&mut charged[node]);
                self.wholes[node].take().into_iter().for_each(|value| self.backend.release(value));
            }
            arrived = nodes;
            for (&node, value) in arrived.iter().zip(results) {
                self.wholes[node] = Some(if last_reader[node].is_some() { self.compacted(value)? } else { value });
                held -= std::mem::replace(&mut charged[node], self.own_bytes(node));
                held += charged[node];
                let kept = self.wholes[node].as_ref().filter(|_| reuse.wanted.binary_search(&node).is_ok());
                reuse.values.extend(kept.map(|value| (node, value.clone())));
            }
            let first = &mut observed[0];
            (first.multiply_adds, first.seconds) =
                (self.backend.multiply_adds()? - done, start.elapsed().as_secs_f64());
            first.remarks.extend(self.backend.remarks());
            tracing::debug!(stage = number, first.multiply_adds, first.seconds, "finished");
            self.observed.extend(observed);
            self.backend.end_stage();
        }
        Ok(None)
    }

    /// Runs a stage, together with those after it that the backend can fuse with it.
    fn advance(&mut self, number: usize, room: Room, slices: Option<&[Range<u64>]>) -> Result<Advance<B::Value>> {
        let Steps { stages, fusions, .. } = self.steps;
        if let Ok(place) = fusions.binary_search_by_key(&number, |fusion| fusion.stages.start)
            && let Some(advance) = self.fused(&fusions[place], room)?
        {
            return Ok(advance);
        }
        let (stage, slices) = (&stages[number], slices.filter(|_| self.steps.sliced_stage() == Some(number)));
        let (results, observed) = match self.backend.share_out_loops((self.steps, stage), &self.wholes, room, slices)? {
            Some(shared) => shared,
            None => StageRun::new(self.backend, self.steps, stage, &self.wholes).run(room, slices)?,
        };
        Ok(Advance { nodes: stage.results().collect(), results, observed: vec![observed] })
    }

    fn fused(&mut self, fusion: &Fusion, room: Room) -> Result<Option<Advance<B::Value>>> {
        // An input may be gone if only stages that were kept from the last call read it.
        let inputs: Option<Vec<_>> = fusion.inputs.iter().map(|&node| self.wholes[node].clone()).collect();
        room.apply(self.backend, 0);
        let results = inputs.map(|inputs| self.backend.fused(&fusion.kernel, &inputs)).transpose()?.flatten();
        let Some(results) = results else { return Ok(None) };
        let of_stage = |stage: &Stage| {
            let of_task = |task: &Task| match fusion.results.iter().position(|&node| node == task.node) {
                Some(place) => (self.backend.outline(&results[place]).stored, 1),
                None => (0, 0),
            };
            Observed { tasks: stage.tasks.iter().map(of_task).collect(), ..Observed::default() }
        };
        let mut observed = Vec::from_iter(self.steps.stages[fusion.stages.clone()].iter().map(of_stage));
        observed[0].remarks.push(format!("fused row by row with all up to stage {}", fusion.stages.end));
        Ok(Some(Advance { nodes: fusion.results.clone(), results, observed }))
    }

    /// A value in the form that suits it or, if there is no room for that, as it is.
    fn compacted(&mut self, value: B::Value) -> Result<B::Value> {
        match self.backend.compact(&value) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(value),
            compacted => compacted,
        }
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

    /// Says so if a whole value is far from an estimate on which the plan rests.
    fn misestimate(&self, node: NodeId, is_rest_brief: &dyn Fn() -> bool) -> Option<String> {
        let outline = self.backend.outline(self.wholes[node].as_ref().filter(|_| self.may_replan)?);
        if outline.is_estimate {
            return None;
        }
        let (actual, estimate) = (outline.stored as f64, &self.steps.estimates[node]);
        // Other tiles than were planned for change little, but a list has other costs altogether.
        if estimate.tiles.is_some() {
            let is_list = self.steps.settings.tiles && !outline.dense && outline.tiles.is_none();
            let matters = is_list && self.steps.graph[node].is_input() && actual > FEWEST_ENTRIES_TO_REPLAN;
            return matters.then(|| format!("{} has no blocks", self.steps.graph.name(node)));
        }
        let is_far = |expected: &f64| {
            let (smaller, larger) = (expected.min(actual), expected.max(actual));
            larger > MISESTIMATE_FACTOR * smaller
                && larger > FEWEST_ENTRIES_TO_REPLAN
                && !(actual < *expected && is_rest_brief())
        };
        let estimates = [estimate.stored(), self.steps.estimate_before_sampling(node).stored()];
        let expected = estimates.into_iter().find(is_far)?;
        Some(format!("{} has {actual} entries, not the {expected:.0} estimated", self.steps.graph.name(node)))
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
    fn rest(self, attempt: usize) -> (Graph, Named<B::Value>, Vec<Observed>) {
        let (mut graph, mut inputs) = (self.steps.graph.clone(), Named::new());
        let indices = graph.index_names();
        for (id, value) in self.wholes.into_iter().enumerate().filter_map(|(id, value)| Some((id, value?))) {
            let mut name = graph.name(id);
            if !graph[id].is_input() {
                name += &"'".repeat(if graph.names[id].is_some() { 0 } else { attempt + 1 });
                let node = &mut graph.nodes[id];
                let indices = indices[id][..node.order].to_vec();
                node.op = Op::Input { name: name.clone(), indices, symmetry: None };
                node.operands.clear();
                node.extents.truncate(node.order);
                node.drops = false;
            }
            inputs.insert(name, value);
        }
        (graph.reachable(|_| 0), inputs, self.observed)
    }
}
