//! Keeps from one call to the next the results that depend only on inputs which have not changed.
//!
//! An input is unchanged if it is a clone of the last call's tensor. Only what the changed part of a plan reads is
//! kept. So a call in which nothing has changed adds nothing, and a loop gains from its third call on.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use goalc_planner::ir::graph::{NodeId, Op};
use goalc_planner::plan::{Plan, Steps};

use super::backend::{Backend, Identity, Named};

/// The predicted seconds below which a plan is not worth this bookkeeping.
const SHORTEST_PLAN: f64 = 1e-4;

/// What one run may skip, and what it is to keep.
pub(crate) struct Reuse<V> {
    /// In order, so that all ranks drop the same ones for lack of room.
    pub values: BTreeMap<NodeId, V>,
    pub wanted: Vec<NodeId>,
}

impl<V> Default for Reuse<V> {
    fn default() -> Self {
        Self { values: BTreeMap::new(), wanted: Vec::new() }
    }
}

/// All that the results of a call depend on. It keeps none of that alive.
pub(super) struct CallKey {
    plan: Weak<Steps>,
    drop_below: f64,
    /// For each node that is an input.
    inputs: Vec<Option<Identity>>,
}

/// An engine's last call, and the results that it has kept.
pub(crate) struct LastCall<V>(Mutex<Option<(CallKey, BTreeMap<NodeId, V>)>>);

impl<V> Default for LastCall<V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<V> std::fmt::Debug for LastCall<V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("LastCall")
    }
}

impl CallKey {
    /// None if the plan has nothing to gain.
    pub fn new<B: Backend>(plan: &Plan, drop_below: f64, inputs: &Named<B::Value>) -> Option<Self> {
        let identity = |op: &Op| match op {
            Op::Input { name, .. } => inputs.get(name).map(B::identity),
            _ => None,
        };
        (plan.0.stages.len() > 1 && plan.seconds() >= SHORTEST_PLAN).then(|| Self {
            plan: Arc::downgrade(&plan.0),
            drop_below,
            inputs: plan.0.graph.nodes.iter().map(|node| identity(&node.op)).collect(),
        })
    }
}

impl<V> LastCall<V> {
    /// What a call can take over from the last one. `steps` are those of its plan, under its memory limit.
    pub(super) fn take(&self, backend: &impl Backend<Value = V>, key: Option<&CallKey>, steps: &Steps) -> Reuse<V> {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let is_alike =
            |key: &&CallKey, last: &CallKey| key.plan.ptr_eq(&last.plan) && key.drop_below == last.drop_below;
        let Some((key, (last, mut values))) = key.zip(last).filter(|(key, (last, _))| is_alike(key, last)) else {
            return Reuse::default();
        };
        let mut is_unchanged = Vec::<bool>::new();
        for (node, inputs) in steps.graph.nodes.iter().zip(key.inputs.iter().zip(&last.inputs)) {
            is_unchanged.push(match inputs {
                (Some(now), Some(then)) => now.ptr_eq(then),
                _ => !node.is_input() && node.operands.iter().all(|operand| is_unchanged[operand.node]),
            });
        }
        values.retain(|&node, _| is_unchanged[node]);
        let changing = steps.stages.iter().filter(|stage| stage.results().any(|node| !is_unchanged[node]));
        let is_computed =
            |node: NodeId| !matches!(steps.graph[node].op, Op::Input { .. } | Op::Constant(_) | Op::Window(_));
        let wanted = changing.flat_map(|stage| stage.fetched()).filter(|&node| is_unchanged[node] && is_computed(node));
        let mut reuse = Reuse { values, wanted: wanted.collect() };
        reuse.trim(backend, steps);
        reuse
    }

    pub(super) fn keep(&self, backend: &impl Backend<Value = V>, key: CallKey, mut reuse: Reuse<V>, steps: &Steps) {
        reuse.trim(backend, steps);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((key, reuse.values));
    }
}

impl<V> Reuse<V> {
    pub fn bytes(&self, backend: &impl Backend<Value = V>) -> u64 {
        self.values.values().map(|value| backend.outline(value).bytes).sum()
    }

    /// Leaves as many values, kept or wanted, as fit beside the plan's peak and at most double that.
    fn trim(&mut self, backend: &impl Backend<Value = V>, steps: &Steps) {
        let mut room = steps.peak_bytes.min(steps.settings.budget() - steps.peak_bytes);
        let mut fits = |bytes: f64| {
            bytes <= room && {
                room -= bytes;
                true
            }
        };
        self.values.retain(|_, value| fits(backend.outline(value).bytes as f64));
        self.wanted.sort_unstable();
        self.wanted.dedup();
        self.wanted.retain(|&node| !self.values.contains_key(&node) && fits(steps.estimated_bytes(node)));
    }
}
