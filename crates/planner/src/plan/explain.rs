//! Shows a plan: its stages, their loops and steps, and estimated sizes beside actual ones.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use goalc_tensor::kernel::sweep::{Binary, Step, Sweep};
use indicatif::HumanBytes;

use super::estimate::Estimate;
use super::sampling;
use super::stage::{Action, Stage, Task};
use super::steps::{Plan, Steps};
use crate::ir::graph::{Literal, NodeId, Op, Operand};
use crate::ir::number::Number;

/// What one stage did.
#[derive(Debug, Clone, Default)]
pub struct Observed {
    /// For each task, the entries stored in all of its values, and how many values it had.
    pub tasks: Vec<(u64, u64)>,
    pub multiply_adds: u64,
    pub seconds: f64,
    /// What the backend has to add, such as how it shared out the work.
    pub remarks: Vec<String>,
}

fn count(value: f64) -> String {
    if value < 1e6 { format!("{value:.0}") } else { format!("{value:.2e}") }
}

/// A sweep as a program would write it.
fn sweep_text(sweep: &Sweep, operands: &[String], reduced: &[String]) -> String {
    // Shared steps are written out at each use, which could double the text with every step.
    const LONGEST_PART: usize = 200;
    // Each step's text, and how tightly its outermost operator binds.
    let mut texts: Vec<(String, u8)> = Vec::new();
    for step in &sweep.formula.steps {
        let part = |step: usize, least: u8| match &texts[step] {
            (text, _) if text.len() > LONGEST_PART => "(...)".to_owned(),
            (text, own) if *own < least => format!("({text})"),
            (text, _) => text.clone(),
        };
        let infix = |x, symbol: &str, y, own: u8| (format!("{} {symbol} {}", part(x, own), part(y, own + 1)), own);
        texts.push(match *step {
            Step::Operand(operand) => (operands[operand].clone(), u8::MAX),
            Step::Constant(constant) => (Number::from(constant).to_string(), u8::MAX),
            Step::Apply(function, x) => (format!("{}({})", function.name(), part(x, 0)), u8::MAX),
            Step::Binary(Binary::Compare(comparison), x, y) => (comparison.text(&part(x, 1), &part(y, 1)), 0),
            Step::Binary(Binary::Plus, x, y) => infix(x, "+", y, 1),
            Step::Binary(Binary::Minus, x, y) => infix(x, "-", y, 1),
            Step::Binary(Binary::Times, x, y) => infix(x, "*", y, 2),
            Step::Binary(Binary::Over, x, y) => infix(x, "/", y, 2),
            Step::Binary(binary, x, y) => match binary.name() {
                Some(name) => (format!("{name}({}, {})", part(x, 0), part(y, 0)), u8::MAX),
                None => (format!("{} ** {}", part(x, 4), part(y, 4)), 3),
            },
        });
    }
    let mut text = texts.pop().unwrap_or_default().0;
    if sweep.conditions > 0 {
        text += &format!(" where {}", operands[operands.len() - sweep.conditions..].join(" * "));
    }
    if !sweep.otherwise.is_zero() {
        text += &format!(" else {}", Number::from(sweep.otherwise));
    }
    if reduced.is_empty() { text } else { format!("{}({}: {text})", sweep.reduction.name(), reduced.join(",")) }
}

struct Explanation<'a> {
    steps: &'a Steps,
    indices: Vec<Vec<String>>,
}

impl Explanation<'_> {
    fn access(&self, user: NodeId, Operand { node, labels }: &Operand) -> String {
        let graph = &self.steps.graph;
        let indices: Vec<&str> = labels.iter().map(|&label| self.indices[user][label as usize].as_str()).collect();
        match graph[*node].op {
            Op::Constant(Literal::Filled(number)) if labels.is_empty() => number.to_string(),
            Op::Constant(Literal::ImaginaryUnit) => "1j".to_owned(),
            _ => format!("{}[{}]", graph.name(*node), indices.join(",")),
        }
    }

    fn statement(&self, id: NodeId) -> String {
        let node = &self.steps.graph[id];
        let mut operands: Vec<String> = node.operands.iter().map(|operand| self.access(id, operand)).collect();
        if self.steps.reversed.contains(&id) {
            operands.reverse();
        }
        let value = match &node.op {
            Op::Input { .. } | Op::Constant(_) | Op::Product => operands.join(" * "),
            Op::Fused => format!("{}, in one pass", operands.join(" * ")),
            Op::Divide => operands.join(" / "),
            Op::Window(starts) => {
                let ranges =
                    starts.iter().zip(node.shape()).map(|(start, extent)| format!("{start}..{}", start + extent));
                format!("{} in {}", operands[0], Vec::from_iter(ranges).join(", "))
            }
            Op::Apply(function) => {
                let mask = operands.get(1).map_or(String::new(), |mask| format!(" where {mask}"));
                format!("{}({}){mask}", function.name(), operands[0])
            }
            Op::OneHot(_) => format!("{} == {}", operands[0], self.indices[id][node.order - 1]),
            Op::Sweep(sweep) => sweep_text(sweep, &operands, &self.indices[id][node.order..]),
            Op::Compare(comparison) => comparison.text(&operands[0], &operands[1]),
            Op::CompareTo(comparison, number) => comparison.text(&operands[0], &number.to_string()),
            Op::Sum(coefficients) => {
                let term = |(coefficient, operand): (&Number, &String)| {
                    let text = coefficient.to_string();
                    let (sign, magnitude) = text.strip_prefix('-').map_or(('+', &text[..]), |rest| ('-', rest));
                    if magnitude == "1" {
                        format!("{sign} {operand}")
                    } else {
                        format!("{sign} {magnitude} * {operand}")
                    }
                };
                let terms: Vec<String> = coefficients.iter().zip(&operands).map(term).collect();
                terms.join(" ").trim_start_matches("+ ").to_owned()
            }
        };
        format!("{} = {value}", self.access(id, &Operand { node: id, labels: node.modes() }))
    }

    /// The lines of the statements that a stage works on.
    fn lines(&self, stage: &Stage) -> String {
        let computed = stage.tasks.iter().filter(|task| matches!(task.action, Action::Compute(_)));
        let origins = computed.filter_map(|task| self.steps.graph.origins.get(task.node));
        let lines = BTreeSet::from_iter(origins.map(|origin| origin.line).filter(|&line| line > 0));
        let list = Vec::from_iter(lines.iter().map(u32::to_string)).join(", ");
        match lines.len() {
            0 => String::new(),
            1 => format!("; line {list}"),
            _ => format!("; lines {list}"),
        }
    }

    fn loop_index(&self, stage: &Stage, along: usize) -> &str {
        let name = |task: &Task| {
            let label = task.binding.iter().position(|&bound| bound == Some(along as u8))?;
            Some(self.indices[task.node][label].as_str())
        };
        stage.tasks.iter().rev().find_map(name).unwrap_or("_")
    }

    fn loop_heading(&self, stage: &Stage, along: usize) -> String {
        let (index, range) = (self.loop_index(stage, along), stage.loops[along]);
        let blocks = if range.block > 1 { format!(", {} at a time", range.block) } else { String::new() };
        let order = match along {
            1.. if along < stage.ordered_loops => {
                format!(", up to {}, for all orders", self.loop_index(stage, along - 1))
            }
            _ => String::new(),
        };
        format!("for {index} in 0..{}{blocks}{order}", range.extent)
    }

    /// What a tiled result's symmetry is, and what that and its blocks save.
    fn savings(&self, node: NodeId, piece: &Estimate) -> Option<String> {
        let (tiles, mut notes) = (piece.tiled()?, Vec::new());
        if !tiles.symmetry.is_none() {
            let index = |mode: usize| self.indices[node][mode].as_str();
            notes.push(tiles.symmetry.written(|modes| format!("[{}]", Vec::from_iter(modes.map(index)).join(","))));
        }
        notes.push(format!("{:.0}% of the elements stored", 100.0 * piece.stored() / piece.elements().max(1.0)));
        Some(notes.join("; "))
    }

    fn stage(&self, out: &mut String, stage: &Stage, observed: Option<&Observed>) -> fmt::Result {
        let mut depth = 0;
        for (number, task) in stage.tasks.iter().enumerate() {
            for along in depth..task.depth {
                writeln!(out, "{:1$}{2}", "", 2 + 2 * along, self.loop_heading(stage, along))?;
            }
            depth = task.depth;
            let (indent, node) = (" ".repeat(2 + 2 * depth), &self.steps.graph[task.node]);
            if task.guard {
                let mask = self.access(task.node, &Operand { node: task.node, labels: node.modes() });
                writeln!(out, "{indent}skip if this part of {mask} is zero")?;
            }
            if !matches!(task.action, Action::Compute(_)) {
                continue;
            }
            let block = |label| task.binding[label as usize].map(|along| stage.loops[usize::from(along)].block as f64);
            let piece = self.steps.estimates[task.node].piece(block);
            let shape: Vec<String> = piece.modes.iter().map(|mode| mode.extent.to_string()).collect();
            let shape = if shape.is_empty() { "scalar".to_owned() } else { shape.join("x") };
            let form = match piece.tiled() {
                Some(_) => "tiled",
                None if piece.dense => "dense",
                None => "sparse",
            };
            let text = format!(
                "{indent}{}{}",
                self.statement(task.node),
                if task.mirrored { ", or its mirror image" } else { "" }
            );
            write!(out, "{text:<64} {shape} {form}, {} estimated", count(piece.stored()))?;
            match observed.map(|observed| observed.tasks[number]) {
                Some((entries, 1)) => writeln!(out, ", {} actual", count(entries as f64))?,
                Some((entries, runs @ 2..)) => {
                    writeln!(out, ", {} actual, mean of {runs}", count(entries as f64 / runs as f64))?
                }
                _ => writeln!(out)?,
            }
            self.savings(task.node, &piece).iter().try_for_each(|savings| writeln!(out, "{indent}  {savings}"))?;
        }
        Ok(())
    }
}

impl Plan {
    /// Refuses a plan that holds a dense tensor larger than all memory, and names the step that first makes it dense.
    #[doc(hidden)]
    pub fn ensure_dense_results_fit(&self) -> goalc_base::Result<()> {
        let steps @ Steps { graph, estimates, stages, settings, .. } = &*self.0;
        if !steps.exceeds_budget() {
            return Ok(());
        }
        let is_dense = sampling::always_dense(graph, estimates);
        let bytes = |id: NodeId| graph[id].elements() * graph[id].dtype.size() as f64;
        let is_too_large = |&id: &NodeId| is_dense[id] && bytes(id) > settings.capacity();
        let larger_operand = |&id: &NodeId| graph[id].operands.iter().map(|operand| operand.node).find(is_too_large);
        let origin = |held: NodeId| std::iter::successors(Some(held), larger_operand).last();
        // An input or a constant of that size is one value repeated, and so may be what is computed from it.
        let mut origins = stages.iter().flat_map(Stage::results).filter(is_too_large).filter_map(origin);
        let Some(first) = origins.find(|&id| !graph[id].operands.is_empty()) else { return Ok(()) };
        let statement = Explanation { steps, indices: graph.index_names() }.statement(first);
        let (needed, there) = (HumanBytes(bytes(first) as u64), HumanBytes(settings.capacity() as u64));
        Err(goalc_base::Error::too_large(format!(
            "`{statement}` is a dense tensor of {needed}, and there is room for {there}"
        )))
    }

    /// The stages that were observed, or all of them if none were.
    #[doc(hidden)]
    pub fn explain(&self, observed: Option<&[Observed]>) -> Result<String, fmt::Error> {
        let (explanation, mut out) =
            (Explanation { steps: &self.0, indices: self.0.graph.index_names() }, String::new());
        let stages = self.0.stages.iter().enumerate().take(observed.map_or(usize::MAX, <[_]>::len));
        let has_lines =
            !self.0.graph.origins.iter().map(|origin| origin.line).all(|line| line == self.0.graph.origins[0].line);
        let constant = |stage: &Stage| stage.results().all(|node| matches!(self.0.graph[node].op, Op::Constant(_)));
        for (shown, (number, stage)) in (1..).zip(stages.filter(|(_, stage)| !constant(stage))) {
            let (work, bytes) = (count(stage.multiply_adds), HumanBytes(stage.bytes as u64));
            write!(out, "stage {shown}: {work} multiply-adds and {bytes} estimated")?;
            let observed = observed.map(|observed| &observed[number]);
            if let Some(Observed { multiply_adds, seconds, .. }) = observed {
                write!(out, "; {} done in {seconds:.6} s", count(*multiply_adds as f64))?;
            }
            writeln!(out, "{}", if has_lines { explanation.lines(stage) } else { String::new() })?;
            explanation.stage(&mut out, stage, observed)?;
            observed
                .iter()
                .flat_map(|observed| &observed.remarks)
                .try_for_each(|remark| writeln!(out, "  {remark}"))?;
        }
        Ok(out)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (work, bytes) = (count(self.multiply_adds()), HumanBytes(self.peak_bytes()));
        write!(
            f,
            "{}in all: {work} multiply-adds, {:.3} s on one core, {bytes} at the peak",
            self.explain(None)?,
            self.seconds()
        )?;
        if self.slices() > 1 { write!(f, ", {} slices", self.slices()) } else { Ok(()) }
    }
}
