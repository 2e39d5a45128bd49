//! The proof that the buffers end up holding what a collective's definition says.

use std::ops::Range;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use hashbrown::HashSet;

use super::complete_sums::CompleteSums;
use super::excerpt::{show_part, show_values};
use super::same_bits::find_other_bits;
use super::terms::{Pairing, Pieces, Term, TermId, Terms};
use super::values::{Memory, unwritten};
use super::{Flow, Report, SymmetryUsed};
use crate::blocks::Block;
use crate::ir::{BufferId, Claim, Collective, Expected, ReduceOp, Schedule};

/// With `joins_sums`, it uses [`CompleteSums`] where that applies.
pub fn prove(schedule: &Schedule, flow: &Flow, claim: &Claim, joins_sums: bool, report: &mut Report) -> Result<()> {
    let at_claim = |message: String| schedule.point(Diagnostic::new(message), None, claim.origin, "claimed here");
    let expected = claim.expected(schedule).map_err(at_claim)?;
    let (source, target) = claim.buffers.expect("only a barrier has no buffers");
    let element = schedule.buffer(target).element;
    if let Some(op) = claim.op.as_ref().filter(|op| !op.accepts(element)) {
        return Err(at_claim(format!("`{op}` is not defined for {element}")).into());
    }
    let reduces_all_ranks = matches!(claim.collective, Collective::Allreduce | Collective::ReduceScatter);
    let mut terms = match claim.op.clone().filter(|_| joins_sums && reduces_all_ranks && schedule.symmetry.is_none()) {
        Some(op) => Terms::with_complete_sums(CompleteSums::new(schedule.size, source, op)),
        None => Terms::default(),
    };
    let memory = Memory::after(schedule, flow, &mut terms)?;
    match &terms.complete_sums {
        Some(sums) if sums.has_repeats => return prove(schedule, flow, claim, false, report),
        Some(sums) if sums.has_replaced => report.symmetry = Some(SymmetryUsed::RotatedSums),
        _ => {}
    }
    let mut checker = ClaimChecker { schedule, claim, source, terms: &terms, passed: HashSet::new(), rank_order: true };
    for (rank, expected) in (0..).zip(&expected) {
        for expected in &cut_at_source_blocks(schedule, source, expected) {
            let pieces = memory.read(rank, expected.region)?;
            let gap = unwritten(&pieces, expected.region.len())?;
            let gap = gap.map(|gap| (gap, format!("is never written, so it {}", missing(expected.ranks.clone()))));
            let faults = checker.region(expected, &pieces).err().into_iter().chain(gap);
            let verdict = faults.min_by_key(|(positions, _)| positions.key).map_or(Ok(()), Err);
            verdict.map_err(|(positions, fault)| {
                let diagnostic =
                    at_claim(format!("on rank {rank}, {} {fault}", show_part(schedule, expected.region, &positions)));
                let element = expected.region.slice(positions.key as u64..positions.key as u64 + 1);
                let region = if positions.is_run() { element.slice(0..positions.len()) } else { element };
                let writes_it =
                    |op: &&crate::ir::Op| op.action.writes().any(|written| schedule.layouts.overlap(written, region));
                match schedule.ranks[rank as usize].ops().rfind(writes_it) {
                    Some(op) => schedule.blame(diagnostic, rank, op, "the last to write it"),
                    None => diagnostic,
                }
            })?;
        }
    }
    report.rank_order = claim.op.as_ref().map(|_| checker.rank_order);
    report.same_bits = matches!(claim.collective, Collective::Bcast | Collective::Allgather).then_some(true);
    if let (Collective::Allreduce, Some(op)) = (claim.collective, &claim.op) {
        let is_exact = op.is_idempotent() || op.is_built_in() && element.is_integer();
        let result = expected[0][0].region;
        let differing = if is_exact { None } else { find_other_bits(schedule, &terms, &memory, op, result)? };
        report.same_bits = Some(differing.is_none());
        report.warnings.extend(differing.map(|(rank, positions)| {
            let region = show_values(schedule, target, &positions.keys());
            at_claim(format!(
                "ranks 0 and {rank} use a different reduction order for {region}, so their bits can differ"
            ))
            .to_string()
        }));
    }
    Ok(())
}

/// Cuts what a representative must hold so that each region comes from one block of the source, and so moves as a whole.
fn cut_at_source_blocks(schedule: &Schedule, source: BufferId, expected: &[Expected]) -> Vec<Expected> {
    let Some(symmetry) = &schedule.symmetry else { return expected.to_vec() };
    let cut = |Expected { region, ranks, offset }: Expected| {
        symmetry.cut(source, offset..offset + region.len()).map(move |block| Expected {
            region: region.slice(block.start - offset..block.end - offset),
            ranks: ranks.clone(),
            offset: block.start,
        })
    };
    expected.iter().cloned().flat_map(cut).collect()
}

/// A check that a term has passed, and that holds for its other elements too.
#[derive(PartialEq, Eq, Hash)]
struct Passed {
    term: TermId,
    /// How far its elements are above those of the source that they hold.
    displacement: i64,
    /// In a representative, the block of the source that those are in.
    source_block: u64,
    ranks: Range<u32>,
}

struct ClaimChecker<'a> {
    schedule: &'a Schedule,
    claim: &'a Claim,
    source: BufferId,
    terms: &'a Terms,
    passed: HashSet<Passed>,
    rank_order: bool,
}

impl ClaimChecker<'_> {
    /// Finds positions of a region that hold something else than they should.
    fn region(&mut self, expected: &Expected, pieces: &Pieces) -> Result<(), (Block, String)> {
        for (block, term) in pieces {
            // Elements that are not all displaced alike cannot all be right, so one that is not stands for them.
            let misplaced = block.shift().is_none().then(|| block.pair_off(expected.offset as i64)).flatten();
            let misplaced = misplaced.map(|(position, element)| Block::run(position..position + 1, element));
            let block = misplaced.as_ref().unwrap_or(block);
            let key = self.check_of(expected, block, *term);
            if !self.passed.contains(&key) {
                let holds_for_all = self.piece(expected, block, *term).map_err(|fault| (block.clone(), fault))?;
                self.passed.extend(holds_for_all.then_some(key));
            }
        }
        Ok(())
    }

    fn check_of(&self, expected: &Expected, block: &Block, mut term: TermId) -> Passed {
        let (mut wanted, mut source_block) = (expected.offset + block.key as u64, 0);
        if let Some(symmetry) = &self.schedule.symmetry {
            // A reduction over all ranks is one in every frame, so it is checked in the frame where it was made.
            if expected.ranks.len() == self.schedule.num_ranks() {
                let frame;
                (term, frame) = self.terms.unwrap(self.schedule, term, 0);
                wanted = symmetry.address(symmetry.inverse(frame), self.source, wanted);
            }
            source_block = symmetry.block_length(self.source).map_or(0, |length| wanted / length);
        }
        Passed { term, displacement: block.value - wanted as i64, source_block, ranks: expected.ranks.clone() }
    }

    /// Visits a term's operands from left to right. Says whether its other elements are as right as those of `block`.
    fn piece(&mut self, expected: &Expected, block: &Block, term: TermId) -> Result<bool, String> {
        let elements = |shift: i64| block.keys().moved(0, shift);
        let mut holds_for_all = true;
        let may_repeat = self.claim.op.as_ref().is_some_and(ReduceOp::is_idempotent);
        let (mut pending, mut visited, mut ranks) =
            (vec![(term, 0, block.value - block.key)], HashSet::new(), Vec::new());
        while let Some((term, frame, shift)) = pending.pop() {
            // Frames are 0 in a whole schedule, and the ranks of terms are 0 in a representative.
            let (term, frame) = self.terms.unwrap(self.schedule, term, frame);
            let is_repeat = !visited.insert((term, frame, shift));
            match self.terms.all[term as usize] {
                _ if is_repeat && may_repeat => {}
                Term::Kernel { rank, .. } => {
                    return Err(format!("comes from a kernel on rank {}, of which nothing is known", rank + frame));
                }
                Term::OfPeer { .. } => unreachable!("it has been unwrapped"),
                Term::Reduced { ref op, left, right, ref pairing } => match &self.claim.op {
                    Some(claimed) if claimed == op => {
                        holds_for_all &= matches!(pairing, Pairing::Offset(_));
                        pending
                            .extend([(right, frame, partner_shift(pairing, shift, elements)?), (left, frame, shift)]);
                    }
                    Some(claimed) => return Err(format!("is reduced with `{op}`, and not with `{claimed}`")),
                    None => {
                        return Err(format!("is reduced with `{op}`, but {} only moves data", self.claim.collective));
                    }
                },
                Term::Input { rank, .. } if is_repeat => {
                    return Err(format!("has the contribution of rank {} doubled", rank + frame));
                }
                Term::Input { rank, buffer } => {
                    let (rank, first) = (rank + frame, (block.key + shift) as u64);
                    let first = self
                        .schedule
                        .symmetry
                        .as_ref()
                        .map_or(first, |symmetry| symmetry.address(frame, buffer, first));
                    let shift = first as i64 - block.key;
                    if (buffer, shift) != (self.source, expected.offset as i64) || !expected.ranks.contains(&rank) {
                        let found = show_values(self.schedule, buffer, &elements(shift));
                        let wanted = show_values(self.schedule, self.source, &elements(expected.offset as i64));
                        return Err(format!(
                            "holds misplaced data: {found} of rank {rank}, where {wanted} of {} belongs",
                            name_ranks(expected.ranks.clone())
                        ));
                    }
                    ranks.push(rank);
                }
            }
        }
        // Ranks that ascend in a representative's frame do so in no other.
        self.rank_order &= ranks.is_sorted() && self.schedule.symmetry.is_none();
        if ranks.len() < expected.ranks.len() {
            ranks.sort_unstable();
            return Err(missing(expected.ranks.clone().filter(|rank| ranks.binary_search(rank).is_err())));
        }
        Ok(holds_for_all)
    }
}

/// How far the right operands of a reduction are displaced, if its elements are by `shift`.
fn partner_shift(pairing: &Pairing, shift: i64, elements: impl Fn(i64) -> Block) -> Result<i64, String> {
    if let Pairing::Offset(offset) = pairing {
        return Ok(shift + offset);
    }
    let mut shifts = Vec::new();
    pairing.follow(&elements(shift), |partners| shifts.push(partners.shift()))?;
    shifts.dedup();
    match shifts[..] {
        [Some(shift)] => Ok(shift),
        _ => Err("holds misplaced data: it reduces elements from different places".to_owned()),
    }
}

fn missing(ranks: impl Iterator<Item = u32>) -> String {
    format!("is missing the contribution of {}", name_ranks(ranks))
}

fn name_ranks(ranks: impl Iterator<Item = u32>) -> String {
    let ranks: Vec<_> = ranks.collect();
    let name =
        |run: &[u32]| if let [only] = run { only.to_string() } else { format!("{} to {}", run[0], run[run.len() - 1]) };
    let mut runs: Vec<_> = ranks.chunk_by(|a, b| a + 1 == *b).take(9).map(name).collect();
    if let Some(last) = runs.get_mut(8) {
        *last = "and more".to_owned();
    }
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, runs.join(", "))
}
