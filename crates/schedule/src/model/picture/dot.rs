//! Dependency graphs for Graphviz.

use std::fmt::{self, Write};

use goalc_base::{Error, Result};

use super::Track;
use super::svg::COLOURS;
use crate::check::Matching;
use crate::ir::{Ancestors, OpId, Order, Schedule};

/// The dependencies and messages of a whole schedule in DOT. It must be matched, but may deadlock.
///
/// Dependencies that others imply are left out. Stated ones are bold, `irequires` is dotted, and messages are dashed.
pub fn draw_graph(schedule: &Schedule) -> Result<String> {
    if !schedule.is_whole() {
        return Err(Error::usage("only a whole schedule can be drawn, and this is one rank's part"));
    }
    let mut dot = String::new();
    write_graph(&mut dot, schedule, &Matching::new(schedule)?).expect("a string takes any text");
    Ok(dot)
}

fn write_graph(dot: &mut String, schedule: &Schedule, matching: &Matching) -> fmt::Result {
    let name = |OpId { rank, index }| format!("r{rank}_{index}");
    writeln!(dot, "digraph schedule {{\n  newrank=true\n  node [shape=box, style=rounded, fontname=monospace]")?;
    for rank in &schedule.ranks {
        writeln!(dot, "  subgraph cluster_{0} {{\n    label=\"rank {0}\"", rank.id)?;
        // In a cycle, every dependency is implied by the others.
        let mut ancestors = (rank.sorted().len() == rank.len() as usize).then(|| Ancestors::new(rank));
        for (op, index) in rank.ops().zip(0..) {
            let (id, colour) = (OpId { rank: rank.id, index }, COLOURS[Track::of(&op.action) as usize]);
            writeln!(dot, "    {} [label={:?}, color={colour:?}]", name(id), schedule.show(&op.action).to_string())?;
            let direct = || rank.predecessors(index).collect();
            for (index, order) in
                ancestors.as_mut().map_or_else(direct, |ancestors| ancestors.irredundant_dependencies(rank, index))
            {
                let style = match order {
                    Order::Data => "",
                    Order::Requires => " [style=bold]",
                    Order::IRequires => " [style=dotted]",
                };
                writeln!(dot, "    {} -> {}{style}", name(OpId { index, ..id }), name(id))?;
            }
        }
        writeln!(dot, "  }}")?;
    }
    for (send, recv) in matching.pairs(schedule) {
        writeln!(dot, "  {} -> {} [style=dashed, color=gray40]", name(send), name(recv))?;
    }
    writeln!(dot, "}}")
}
