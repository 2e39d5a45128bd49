//! Writes a plan as one MLIR function on tensors.
//!
//! `steps` translates each node, `scalar` writes the bodies of its operations, and `emitter` holds the text and the
//! sparse encodings. `driver` adds a `main` for MLIR's runner.

mod driver;
mod emitter;
mod scalar;
mod steps;

use goalc_base::Result;
use goalc_planner::Plan;
use goalc_planner::ir::graph::{Graph, Op, Operand};
use goalc_planner::plan::estimate::Estimate;
use goalc_tensor::Label;

use emitter::{Emitter, Held, Labelled, identifier, joined, levels_along};
use steps::Exporter;

/// The sparsifier builds a sparse result entry by entry, which pays only below this density.
const DENSEST_SPARSE_RESULT: f64 = 0.1;

pub(super) fn export(plan: &Plan, function: &str, with_main: bool) -> Result<String> {
    let (graph, estimates) = &plan.without_formulas();
    let function = if with_main && function == "main" { "program".to_owned() } else { identifier(function) };
    let mut exporter = write_steps(graph, estimates)?;
    let outputs = write_outputs(graph, &mut exporter);
    let Exporter { mut emitter, values } = exporter;
    free_intermediates(&mut emitter, &outputs);
    let inputs = inputs_by_name(graph, &values);

    let arguments = joined(inputs.iter().map(|(_, held)| format!("{}: {}", held.name, emitter.show(&held.kind))));
    let types = joined(outputs.iter().map(|(_, held)| emitter.show(&held.kind)));
    let results = joined(outputs.iter().map(|(_, held)| &held.name));
    let names = joined(outputs.iter().map(|(name, _)| name));
    let body = std::mem::take(&mut emitter.text);
    let main = if with_main { driver::main(&mut emitter, &function, &inputs, &outputs) } else { String::new() };
    let alias = |(number, encoding)| format!("#sparse{number} = {encoding}\n");
    let aliases = String::from_iter(emitter.encodings.iter().enumerate().map(alias));
    Ok(format!(
        "{aliases}\n// Returns {names}.\nfunc.func @{function}({arguments}) -> ({types}) {{\n{body}  return {results} : {types}\n}}\n{main}"
    ))
}

fn write_steps(graph: &Graph, estimates: &[Estimate]) -> Result<Exporter> {
    let mut exporter = Exporter::default();
    for (id, (node, estimate)) in graph.nodes.iter().zip(estimates).enumerate() {
        // An output's dimensions are made in the order in which it was written.
        let written = graph.outputs.iter().find(|(_, output)| output.node == id);
        let out = written.map_or_else(|| node.modes(), |(_, output)| dimensions_of(output));
        graph.names[id].iter().for_each(|name| exporter.emitter.line(&format!("// {name}")));
        let sparse =
            !estimate.dense && node.order > 0 && (node.is_input() || estimate.density() < DENSEST_SPARSE_RESULT);
        let value = exporter.step(node, out, sparse)?;
        exporter.values.push(value);
    }
    Ok(exporter)
}

/// Each output by name, copied if its dimensions are not in the written order.
fn write_outputs<'a>(graph: &'a Graph, exporter: &mut Exporter) -> Vec<(&'a str, Held)> {
    let mut outputs = Vec::new();
    for (name, output) in &graph.outputs {
        let (mut held, modes) = exporter.values[output.node].clone();
        let out = dimensions_of(output);
        // A window is a view of a tensor that is about to be freed.
        if modes != out || matches!(graph[output.node].op, Op::Window(_)) {
            let sparse = held.kind.levels.is_some();
            held = exporter.product(vec![(held, modes)], &graph[output.node], &out, sparse);
        }
        outputs.push((name.as_str(), held));
    }
    outputs
}

fn free_intermediates(emitter: &mut Emitter, outputs: &[(&str, Held)]) {
    for held in std::mem::take(&mut emitter.owned) {
        if outputs.iter().all(|(_, output)| *output != held) {
            let shown = emitter.show(&held.kind);
            emitter.line(&format!("bufferization.dealloc_tensor {} : {shown}", held.name));
        }
    }
}

/// The function's arguments, in order of name.
fn inputs_by_name<'a>(graph: &'a Graph, values: &'a [Labelled]) -> Vec<(&'a str, &'a Held)> {
    let named = graph.nodes.iter().zip(values).filter_map(|(node, (held, _))| match &node.op {
        Op::Input { name, .. } => Some((name.as_str(), held)),
        _ => None,
    });
    let mut inputs = Vec::from_iter(named);
    inputs.sort_by_key(|&(name, _)| name);
    inputs
}

/// The node's mode for each dimension of an output.
fn dimensions_of(output: &Operand) -> Vec<Label> {
    let written: Vec<Label> = (0..output.labels.len() as Label).collect();
    levels_along(&output.labels, &written).into_iter().map(|mode| mode as Label).collect()
}
