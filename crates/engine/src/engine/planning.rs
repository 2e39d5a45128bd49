//! Gives the planner what it needs to know of real tensors: statistics of the inputs, and samples of results.

use goalc_base::Result;
use goalc_planner::ir::graph::{Graph, Op};
use goalc_planner::plan::estimate::Estimate;
use goalc_planner::plan::{Plan, Request, Settings};
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::memory::budget::{ProcessLimit, SMALLEST_PROCESS_LIMIT};
use goalc_tensor::storage::tensor::DENSE_FROM;

use super::backend::{Backend, Named};
use super::sample;

/// The bins of a mode's histogram, which ranks exchange.
const MOST_BINS: u64 = 1 << 16;
/// A limit must be this many times what reading the inputs took, for what it keeps back and for the next run's noise.
const READING_MARGIN: f64 = 1.25;

/// Calls `choose` with a request to plan a graph for these inputs.
pub(super) fn plan<B: Backend>(
    backend: &mut B,
    graph: &Graph,
    inputs: &Named<B::Value>,
    settings: Settings,
    choose: impl FnOnce(Request) -> Result<Plan>,
) -> Result<Plan> {
    backend.limit(None);
    let statistics = measure(backend, graph, inputs, settings)?;
    let mut failure = None;
    let mut sampler = |graph: &Graph, estimates: &[Estimate], node| {
        let entries = (failure.is_none() && backend.has_values())
            .then(|| sample::entries(backend, graph, estimates, inputs, node))?;
        tracing::debug!(node = graph.name(node), ?entries, "sampled");
        entries.map_err(|error| failure = Some(error)).ok()?
    };
    let needed_so_far = ProcessLimit::peak_of_each_rank().map_or(0, |peak| (READING_MARGIN * peak as f64) as u64);
    let least_advice = if needed_so_far >= SMALLEST_PROCESS_LIMIT { needed_so_far } else { 0 };
    let plan = choose(Request { graph, inputs: &statistics, settings, sampler: &mut sampler, least_advice });
    failure.map_or(plan, Err)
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
        if let Some(map) = outline.tiles {
            let dense = map.covered() >= DENSE_FROM * volume(&outline.shape);
            let untiled = Estimate::uniform(&outline.shape, map.covered(), dense);
            estimates.insert(name.clone(), if settings.tiles { Estimate::of_tiles(map) } else { untiled });
            continue;
        }
        let entries = if detailed && outline.dense { backend.nnz(value)? } else { outline.stored };
        let mut estimate = Estimate::uniform(&outline.shape, entries as f64, outline.dense);
        for (mode, &extent) in outline.shape.iter().enumerate().filter(|_| detailed && !outline.dense) {
            estimate.observe(mode, &backend.histogram(value, mode, extent.min(MOST_BINS) as usize)?);
        }
        let estimate = if settings.tiles { estimate.beside_tiles() } else { estimate };
        estimates
            .insert(name.clone(), Estimate { is_mapped: backend.is_mapped(value) && !settings.for_gpu, ..estimate });
    }
    Ok(estimates)
}
