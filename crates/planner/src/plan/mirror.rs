//! A tensor times itself, as in `G[i,a,j,b] = Z[Q,i,a] * Z[Q,j,b]`, is symmetric. Under two loops over `i` and `j`, the
//! piece at (j, i) is the one at (i, j) transposed, so the loops take the two in turn and the second costs nothing.

use goalc_tensor::Label;

use super::estimate::Estimate;
use super::stage::{Action, Stage, Task};
use crate::ir::graph::{Graph, Node, Op};

/// For each mode, the one that it can trade places with. None unless the node is one tensor times itself in this way.
pub fn symmetry(node: &Node) -> Option<Vec<Label>> {
    let (Op::Product, [a, b]) = (&node.op, &node.operands[..]) else { return None };
    let (mut partners, kept) = (node.modes(), |label: Label| (label as usize) < node.order);
    let once = |label: Label| a.labels.iter().chain(&b.labels).filter(|&&other| other == label).count() == 1;
    for (&left, &right) in a.labels.iter().zip(&b.labels).filter(|(left, right)| left != right) {
        if ![left, right].into_iter().all(|label| kept(label) && once(label)) {
            return None;
        }
        partners.swap(left as usize, right as usize);
    }
    (a.node == b.node && !partners.is_sorted()).then_some(partners)
}

/// Whether the two loops just outside a task cut it symmetrically, and no other loop spoils that.
fn is_mirrored(task: &Task, node: &Node) -> bool {
    let (Action::Compute(_), 2.., Some(partners)) = (&task.action, task.depth, symmetry(node)) else { return false };
    let pair = [Some(task.depth as u8 - 2), Some(task.depth as u8 - 1)];
    let swapped = |bound: Option<u8>| pair.iter().position(|&own| own == bound).map_or(bound, |place| pair[1 - place]);
    let summed = &task.binding[node.order..];
    pair.iter().all(|along| task.binding.contains(along) && !summed.contains(along))
        && partners.iter().zip(&task.binding).all(|(&partner, &bound)| task.binding[partner as usize] == swapped(bound))
}

/// Marks the tasks that one pair of loops can mirror. Such loops go out of order, so results must be filled in place.
pub(super) fn mark(stage: &mut Stage, graph: &Graph, estimates: &[Estimate]) {
    let roots = || stage.roots.iter().map(|&root| &stage.tasks[root]);
    let suits = |depth: usize| {
        stage.ordered_loops == 0
            && stage.loops[depth - 2] == stage.loops[depth - 1]
            && roots().all(|root| root.depth < depth - 1 || root.depth >= depth && estimates[root.node].is_array())
    };
    let found = stage.tasks.iter().rfind(|task| is_mirrored(task, &graph[task.node]) && suits(task.depth));
    let depth = found.map(|task| task.depth);
    for task in stage.tasks.iter_mut().filter(|task| Some(task.depth) == depth) {
        task.mirrored = is_mirrored(task, &graph[task.node]);
    }
}
