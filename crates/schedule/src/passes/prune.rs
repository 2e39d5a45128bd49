//! Removes stated dependencies that data flow or other dependencies imply.

use goalc_base::Result;

use super::current::{Current, Proposal};
use crate::ir::{Ancestors, Order};

pub(super) fn propose(current: &Current) -> Result<Option<Proposal>> {
    let (mut schedule, mut removed) = (current.schedule.clone(), 0);
    for rank in &mut schedule.ranks {
        let mut ancestors = Ancestors::new(rank);
        let mut needed = hashbrown::HashSet::new();
        for later in (0..rank.len()).filter(|&index| rank.predecessors(index).any(|edge| edge.1 != Order::Data)) {
            needed.extend(
                ancestors
                    .irredundant_dependencies(rank, later)
                    .into_iter()
                    .map(|(earlier, order)| (earlier, later, order)),
            );
        }
        let kept: Vec<_> = rank.stated().filter(|edge| needed.remove(edge)).collect();
        removed += rank.stated().count() - kept.len();
        rank.rebuild(rank.ops().cloned().collect(), kept);
    }
    schedule.link()?;
    Ok((removed > 0).then(|| Proposal { schedule, summary: format!("{removed} redundant dependencies removed") }))
}
