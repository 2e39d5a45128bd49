//! The proof of freedom from deadlock for a schedule that is too large to gather on one rank.
//!
//! A local operation always finishes once it has started, so it matters to deadlock only by passing an order from one
//! message on to another. Each rank therefore reduces its part to its messages and the order among them, by eliminating
//! the local operations from its graph. The reduced parts together have a cycle exactly if the schedule has one.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use smallvec::SmallVec;

use super::{Flow, Matching, Report};
use crate::ir::{Order, Rank, Schedule};

/// A local operation that waits for more operations than this stays in the graph. Eliminating it would give each of its
/// successors an edge from each of them, so this bounds the factor by which edges can multiply.
const MAX_INHERITED: usize = 4;

/// Operations of the reduced graph, each with the way in which it is awaited.
type Awaited = SmallVec<[(u32, Order); MAX_INHERITED]>;

/// Reduces one rank's part. The result serves only [`check_message_order`]: it does not compute what the part does.
pub fn message_order(part: &Schedule) -> Result<Schedule> {
    let rank = &part.ranks[0];
    let sorted = rank.sorted();
    if sorted.len() < rank.len() as usize {
        return Err(Diagnostic::new(format!("the dependencies of rank {} form a cycle", rank.id)).into());
    }
    let reduced = Schedule {
        size: part.size,
        buffers: part.buffers.clone(),
        layouts: part.layouts.clone(),
        ranks: vec![eliminate_local_operations(rank, &sorted)],
        claim: None,
        origins: part.origins.clone(),
        recipe: part.recipe,
        symmetry: None,
    };
    // This drops the scopes of the operations that went.
    Ok(reduced.part(rank.id).expect("it holds that rank"))
}

/// Proves that the joined results of [`message_order`] finish, with all messages matched in program order.
pub fn check_message_order(whole: &Schedule) -> Result<Report> {
    let flow = Flow::with_matching(whole, Matching::in_program_order(whole)?)?;
    Ok(Report::of_flow(&flow))
}

/// `sorted` is a topological order of the rank's operations.
fn eliminate_local_operations(rank: &Rank, sorted: &[u32]) -> Rank {
    let is_message = |index: u32| rank.op(index).action.message().is_some();
    let mut leads_to_message = vec![false; sorted.len()];
    for &index in sorted.iter().rev() {
        leads_to_message[index as usize] =
            is_message(index) || rank.successors(index).any(|(later, _)| leads_to_message[later as usize]);
    }

    // Messages keep their program order, on which matching depends.
    let mut reduced = rank.outline();
    let mut new_index: Vec<Option<u32>> =
        (0..rank.len()).map(|index| is_message(index).then(|| reduced.push(rank.op(index).clone()))).collect();

    // For each eliminated operation, what its successors must wait for in its place.
    let mut inherited = vec![Awaited::new(); sorted.len()];
    for &index in sorted.iter().filter(|&&index| leads_to_message[index as usize]) {
        let mut awaited = Awaited::new();
        for (earlier, order) in rank.predecessors(index) {
            match new_index[earlier as usize] {
                Some(kept) => awaited.push((kept, order)),
                None => awaited.extend_from_slice(&inherited[earlier as usize]),
            }
        }
        // Waiting for a finish sorts first, and implies waiting for the start.
        awaited.sort_unstable();
        awaited.dedup_by_key(|&mut (earlier, _)| earlier);
        if !is_message(index) && awaited.len() <= MAX_INHERITED {
            inherited[index as usize] = Awaited::from_slice(&awaited);
            continue;
        }
        let later = *new_index[index as usize].get_or_insert_with(|| reduced.push(rank.op(index).clone()));
        for (earlier, order) in awaited {
            reduced.order(earlier, later, order);
        }
    }
    reduced
}
