//! The memory that a plan is sure to need. Only this may refuse a job; estimates that may be too high may not.

use super::cost;
use super::estimate::Estimate;
use super::stage::Stage;
use crate::ir::graph::{Graph, NodeId, Op};

/// The share of a sparse result's bytes that is counted, since its sample may be out and its indices may be shared.
const SURE_SHARE_OF_SPARSE: f64 = 0.6;

/// The most bytes that whole tensors of a `reliable` size take at once. Workspace and pieces are left out.
pub(super) fn bytes(graph: &Graph, estimates: &[Estimate], reliable: &[bool], stages: &[Stage]) -> f64 {
    let sure_bytes = |id: NodeId| {
        let (node, estimate) = (&graph[id], &estimates[id]);
        let is_view = matches!(node.op, Op::Constant(_));
        let share = if estimate.dense || node.is_input() { 1.0 } else { SURE_SHARE_OF_SPARSE };
        if reliable[id] && !is_view { share * cost::held(node, estimate) } else { 0.0 }
    };
    let mut last_reader = vec![None; graph.nodes.len()];
    for (number, stage) in stages.iter().enumerate() {
        stage.fetched().for_each(|node| last_reader[node] = Some(number));
    }
    let is_output = graph.is_output();
    let mut live: f64 = graph.ids().filter(|&id| graph[id].is_input()).map(sure_bytes).sum();
    let mut peak = live;
    for (number, stage) in stages.iter().enumerate() {
        live += stage.results().map(sure_bytes).sum::<f64>();
        peak = peak.max(live);
        let finished = stage.fetched().filter(|&node| last_reader[node] == Some(number) && !is_output[node]);
        live -= finished.map(sure_bytes).sum::<f64>();
    }
    peak
}
