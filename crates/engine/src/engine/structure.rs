//! Brings a program's inputs into the form that a plan is for, and checks the symmetry that it declares for them.
//!
//! On CPUs a plan uses tiles if it declares symmetry for dense inputs, or
//! if blocks are given or found and that is predicted to be faster.

use goalc_base::{ErrorKind, Result};
use goalc_planner::Plan;
use goalc_planner::ir::graph::{Graph, Node, Op};
use goalc_planner::plan::Settings;

use super::backend::{Backend, Named, Outline, Tiling};
use super::planning;

/// The nanoseconds to search for blocks, for each entry of a list and each element of an array. An input is searched only
/// if the plan without tiles is predicted to take longer.
const SEARCH_NS: [f64; 2] = [60.0, 4.0];
/// What a search takes beside that. Inputs that change, such as mini-batches, are searched again in every run.
const SEARCH_CALL_NS: f64 = 3e5;
/// The nanoseconds to turn an element of a tile into an entry of a list, which a plan without tiles does in every run.
const UNDOING_NS: f64 = 15.0;

/// The inputs of a graph, checked and in the form that `tiling` asks for each.
pub(super) fn prepared<B: Backend>(
    backend: &mut B,
    graph: &Graph,
    inputs: &Named<B::Value>,
    tiling: impl Fn(&str) -> Tiling,
) -> Result<Named<B::Value>> {
    let mut prepared = inputs.clone();
    for node in &graph.nodes {
        let Op::Input { name, symmetry, .. } = &node.op else { continue };
        // An input that is missing or does not fit is refused when the plan starts.
        let Some(value) = inputs.get(name).filter(|value| backend.outline(value).shape == node.shape()) else {
            continue;
        };
        prepared.insert(name.clone(), backend.prepare(name, value, symmetry.as_ref(), tiling(name))?);
    }
    Ok(prepared)
}

/// Plans a graph, with or without tiles.
pub(super) fn plan<B: Backend>(
    backend: &mut B,
    graph: &Graph,
    inputs: &Named<B::Value>,
    settings: Settings,
) -> Result<Plan> {
    let settings = Settings { sweeps: B::JOINS_SWEEPS, ..settings };
    let plain = |backend: &mut B| planning::plan(backend, graph, inputs, settings, |request| request.plan());
    if settings.for_gpu {
        return plain(backend);
    }
    let outlines = Named::from_iter(inputs.iter().map(|(name, value)| (name.clone(), backend.outline(value))));
    let is_symmetric = |node: &Node| match &node.op {
        Op::Input { name, symmetry, .. } => {
            symmetry.is_some() || outlines[name].tiles.as_ref().is_some_and(|map| !map.symmetry.is_none())
        }
        _ => false,
    };
    let has_symmetry = graph.nodes.iter().any(is_symmetric);
    let first = (!has_symmetry).then(|| plain(backend));
    let fitting = first.iter().flatten().find(|plan| !plan.0.exceeds_budget());
    let nanoseconds = fitting.map_or(f64::INFINITY, |plan| plan.0.nanoseconds_outside_chains());
    let repays_search = |name: &str| {
        SEARCH_CALL_NS + outlines[name].stored as f64 * SEARCH_NS[usize::from(outlines[name].dense)] < nanoseconds
    };
    let tiled =
        prepared(backend, graph, inputs, |name| if repays_search(name) { Tiling::Sought } else { Tiling::Kept })?;

    let used = Vec::from_iter(graph.ids().filter(|&id| graph[id].is_input()).map(|id| graph.name(id)));
    let forms = Vec::from_iter(used.iter().map(|name| backend.outline(&tiled[name])));
    if forms.iter().all(|form| form.tiles.is_none()) {
        return first.unwrap_or_else(|| plain(backend));
    }
    // An input that has been copied into tiles is still held by the caller.
    let is_copied = |(name, form): &(&String, &Outline)| form.tiles != outlines[*name].tiles;
    let originals = used.iter().zip(&forms).filter(is_copied).map(|(name, _)| outlines[name].bytes).sum();
    let settings = Settings { tiles: true, originals, ..settings };
    let with_tiles = planning::plan(backend, graph, &tiled, settings, |request| request.plan());
    let without = match first {
        Some(plan) => plan,
        None if with_tiles.is_ok() && forms.iter().all(|form| form.dense || form.tiles.is_some()) => return with_tiles,
        None => plain(backend),
    };
    match (with_tiles, without) {
        (Ok(with), Ok(without)) => {
            let given = used.iter().filter_map(|name| outlines[name].tiles.as_ref());
            let undoing = given.map(|map| map.covered() * UNDOING_NS / 1e9).sum();
            let rank = |plan: &Plan, more_seconds: f64| (plan.0.exceeds_budget(), plan.seconds() + more_seconds);
            Ok(if rank(&with, 0.0) < rank(&without, undoing) { with } else { without })
        }
        (Err(error), Ok(plan)) | (Ok(plan), Err(error)) if error.kind() == ErrorKind::OutOfMemory => Ok(plan),
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}

/// The plan to follow for these inputs, and the inputs in its form.
///
/// The distributive law does not hold for infinities and NaN. If an input has any, and the plan rests on that law, the
/// program is planned again as it was written. Only some slices cannot be, since they are numbered by the plan.
pub(super) fn ready<B: Backend>(
    backend: &mut B,
    plan: &Plan,
    inputs: Named<B::Value>,
    may_replan: bool,
) -> Result<(Plan, Named<B::Value>)> {
    let steps = &plan.0;
    let is_tiled = |name: &str| {
        let input = |id: &usize| matches!(&steps.graph[*id].op, Op::Input { name: own, .. } if own == name);
        steps.graph.ids().find(input).is_some_and(|id| steps.estimates[id].tiled().is_some())
    };
    let tiling = |name: &str| match steps.settings.tiles {
        false => Tiling::Undone,
        true if is_tiled(name) => Tiling::Sought,
        true => Tiling::Kept,
    };
    let inputs = prepared(backend, &steps.graph, &inputs, tiling)?;
    let Some(written) = steps.written.as_ref().filter(|_| may_replan) else { return Ok((plan.clone(), inputs)) };
    let used = written.nodes.iter().enumerate().filter(|(_, node)| node.is_input());
    let mut values = Vec::new();
    for (id, node) in used {
        match inputs.get(&written.name(id)) {
            Some(value) if backend.outline(value).shape == node.shape() => values.push(value),
            _ => return Ok((plan.clone(), inputs)),
        }
    }
    if backend.are_finite(&values)? {
        return Ok((plan.clone(), inputs));
    }
    let settings = Settings { as_written: true, ..steps.settings };
    Ok((planning::plan(backend, written, &inputs, settings, |request| request.plan())?, inputs))
}
