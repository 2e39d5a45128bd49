//! The proof of `ensure` statements.
//!
//! An `ensure` speaks of a place in program order, which a run need not keep to. So the whole schedule first runs on
//! symbolic data to find what each message carries. Each rank then runs again by itself, in program order.

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;

use super::Flow;
use super::excerpt::{show_part, show_values};
use super::terms::{Pieces, Term, TermId, Terms};
use super::values::{Memory, unwritten};
use crate::blocks::{Block, join};
use crate::ir::{Ensure, OpId, Rank, Schedule};

pub fn prove(schedule: &Schedule, flow: &Flow) -> Result<()> {
    let mut terms = Terms::default();
    let runs_again = |rank: &Rank| rank.ensures.first().is_some_and(|ensure| ensure.place < rank.len());
    let mut at_end =
        Memory::after_keeping(schedule, flow, &mut terms, |rank| runs_again(&schedule.ranks[rank as usize]))?;
    let mut memory = Memory::at_start(schedule, &mut terms)?;
    memory.messages = std::mem::take(&mut at_end.messages);
    for rank in &schedule.ranks {
        let mut performed = 0;
        for ensure in &rank.ensures {
            let found = if ensure.place >= rank.len() {
                at_end.read(rank.id, ensure.region)?
            } else {
                for index in performed..ensure.place {
                    memory.perform(OpId { rank: rank.id, index }, &mut terms)?;
                }
                performed = ensure.place;
                memory.read(rank.id, ensure.region)?
            };
            let found = in_own_frame(schedule, &mut terms, found);
            judge(schedule, &terms, ensure, &found).map_err(|fault| refuse(schedule, rank, ensure, fault))?;
        }
    }
    Ok(())
}

/// Names the ranks and addresses of what a representative has from its peers as rank 0 numbers them.
///
/// A piece moves with its first element. The source of an `ensure` lies in one block, so a piece in several is wrong anyway.
fn in_own_frame(schedule: &Schedule, terms: &mut Terms, pieces: Pieces) -> Pieces {
    let Some(symmetry) = &schedule.symmetry else { return pieces };
    let rename = |(piece, term): (Block, TermId)| {
        let (term, rank) = terms.unwrap(schedule, term, 0);
        match terms.all[term as usize] {
            Term::Input { buffer, .. } => {
                let distance = symmetry.address(rank, buffer, piece.value as u64) as i64 - piece.value;
                (piece.moved(0, distance), terms.input(rank, buffer))
            }
            Term::Kernel { origin, region, .. } => (piece, terms.intern(Term::Kernel { rank, origin, region })),
            _ => (piece, term),
        }
    };
    pieces.into_iter().map(rename).collect()
}

struct Fault {
    message: String,
    /// A position of the claim's region that is wrong.
    position: Option<u64>,
}

impl<T: Into<String>> From<T> for Fault {
    fn from(message: T) -> Self {
        Self { message: message.into(), position: None }
    }
}

fn judge(schedule: &Schedule, terms: &Terms, ensure: &Ensure, found: &Pieces) -> Result<(), Fault> {
    let Ensure { region, source, owner, .. } = *ensure;
    let length = schedule.length_on(owner, source.buffer);
    if schedule.layouts.hull(source).end > length {
        let name = &schedule.buffer(source.buffer).name;
        return Err(format!(
            "{} is out of bounds: `{name}` has {length} elements on rank {owner}",
            schedule.show(source)
        )
        .into());
    }
    let fault = |positions: &Block, holds: String| {
        let (part, wanted) = (show_part(schedule, region, positions), show_part(schedule, source, positions));
        Fault {
            message: format!("{part} {holds}, where {wanted} of rank {owner} belongs"),
            position: Some(positions.key as u64),
        }
    };
    if let Some(gap) = unwritten(found, region.len())? {
        return Err(fault(&gap, "has not been written".to_owned()));
    }
    let input = Term::Input { rank: owner, buffer: source.buffer };
    let wanted = Vec::from_iter(schedule.layouts.blocks(source)?.into_iter().map(|block| (block, ())));
    let mut wrong: Vec<(Block, TermId)> = Vec::new();
    join(found, &wanted, |overlap, term, ()| {
        if terms.all[term as usize] != input || overlap.left_to_right().shift() != Some(0) {
            wrong.push((overlap.left(), term));
        }
    })?;
    let Some((piece, term)) = wrong.into_iter().min_by_key(|(piece, _)| piece.key) else { return Ok(()) };
    let holds = match &terms.all[term as usize] {
        &Term::Input { rank, buffer } => format!("holds {} of rank {rank}", show_values(schedule, buffer, &piece)),
        Term::Kernel { rank, .. } => format!("holds the result of a kernel on rank {rank}"),
        Term::Reduced { op, .. } => format!("holds the result of a reduction with `{op}`"),
        Term::OfPeer { .. } => unreachable!("the pieces are in this rank's frame"),
    };
    Err(fault(&piece, holds))
}

fn refuse(schedule: &Schedule, rank: &Rank, ensure: &Ensure, Fault { message, position }: Fault) -> Diagnostic {
    let diagnostic = Diagnostic::new(format!("on rank {}, {message}", rank.id));
    let diagnostic = schedule.point(diagnostic, Some(rank.id), ensure.origin, "claimed here");
    let Some(position) = position else { return diagnostic };
    let element = ensure.region.slice(position..position + 1);
    let mut earlier = rank.ops().take(ensure.place as usize);
    match earlier.rfind(|op| op.action.writes().any(|written| schedule.layouts.overlap(written, element))) {
        Some(op) => schedule.blame(diagnostic, rank.id, op, "the last to write it"),
        None => diagnostic,
    }
}
