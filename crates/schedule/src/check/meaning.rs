//! The proof that the buffers end up holding what a collective's definition says.

use std::ops::Range;

use goalc_base::Result;
use goalc_base::diagnostic::Diagnostic;
use hashbrown::{HashMap, HashSet};

use super::excerpt::{show_part, show_values};
use super::terms::{Pairing, Pieces, Term, TermId, Terms};
use super::values::{Memory, unwritten};
use super::{Flow, Report};
use crate::blocks::{Block, Fallible, join};
use crate::ir::{BufferId, Claim, Collective, Expected, ReduceOp, Schedule};

pub fn prove(schedule: &Schedule, flow: &Flow, claim: &Claim, report: &mut Report) -> Result<()> {
    let at_claim = |message: String| schedule.point(Diagnostic::new(message), None, claim.origin, "claimed here");
    let expected = claim.expected(schedule).map_err(at_claim)?;
    let (source, target) = claim.buffers.expect("only a barrier has no buffers");
    let element = schedule.buffer(target).element;
    if let Some(op) = claim.op.as_ref().filter(|op| !op.accepts(element)) {
        return Err(at_claim(format!("`{op}` is not defined for {element}")).into());
    }
    let mut terms = Terms::default();
    let memory = Memory::after(schedule, flow, &mut terms)?;
    let mut checker = ClaimChecker { schedule, claim, source, terms: &terms, passed: HashSet::new(), rank_order: true };
    for (rank, expected) in (0..).zip(&expected) {
        for expected in expected {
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
        let results = |rank: u32| memory.read(rank, expected[0][0].region);
        let differing = if is_exact { None } else { find_other_bits(&terms, op, schedule.size, results)? };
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

struct ClaimChecker<'a> {
    schedule: &'a Schedule,
    claim: &'a Claim,
    source: BufferId,
    terms: &'a Terms,
    /// Terms found to be the reduction over some ranks, with how far they are displaced.
    passed: HashSet<(TermId, i64, Range<u32>)>,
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
            let key = (*term, block.value - block.key - expected.offset as i64, expected.ranks.clone());
            if !self.passed.contains(&key) {
                let holds_for_all = self.piece(expected, block, *term).map_err(|fault| (block.clone(), fault))?;
                self.passed.extend(holds_for_all.then_some(key));
            }
        }
        Ok(())
    }

    /// Visits a term's operands from left to right. Says whether its other elements are as right as those of `block`.
    fn piece(&mut self, expected: &Expected, block: &Block, term: TermId) -> Result<bool, String> {
        let elements = |shift: i64| block.keys().moved(0, shift);
        let mut holds_for_all = true;
        let may_repeat = self.claim.op.as_ref().is_some_and(ReduceOp::is_idempotent);
        let (mut pending, mut visited, mut ranks) = (vec![(term, block.value - block.key)], HashSet::new(), Vec::new());
        while let Some((term, shift)) = pending.pop() {
            let is_repeat = !visited.insert((term, shift));
            match self.terms.all[term as usize] {
                _ if is_repeat && may_repeat => {}
                Term::Kernel { rank, .. } => {
                    return Err(format!("comes from a kernel on rank {rank}, of which nothing is known"));
                }
                Term::Reduced { ref op, left, right, ref pairing } => match &self.claim.op {
                    Some(claimed) if claimed == op => {
                        holds_for_all &= matches!(pairing, Pairing::Offset(_));
                        pending.extend([(right, partner_shift(pairing, shift, elements)?), (left, shift)]);
                    }
                    Some(claimed) => return Err(format!("is reduced with `{op}`, and not with `{claimed}`")),
                    None => {
                        return Err(format!("is reduced with `{op}`, but {} only moves data", self.claim.collective));
                    }
                },
                Term::Input { rank, .. } if is_repeat => {
                    return Err(format!("has the contribution of rank {rank} doubled"));
                }
                Term::Input { rank, buffer } => {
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
        self.rank_order &= ranks.is_sorted();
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
    let mut is_aligned = true;
    pairing.follow(&elements(shift), |partners| is_aligned &= partners.shift() == Some(shift))?;
    if is_aligned {
        Ok(shift)
    } else {
        Err("holds misplaced data: it reduces elements from different places".to_owned())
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

/// Finds elements that some rank does not compute as rank 0 does. Swapping two operands changes no bits.
fn find_other_bits(
    terms: &Terms,
    op: &ReduceOp,
    size: u32,
    results: impl Fn(u32) -> Fallible<Pieces>,
) -> Fallible<Option<(u32, Block)>> {
    // The results are right, so all their operands are aligned and offsets need no comparing.
    let (mut shape_of, mut shapes) = (Vec::with_capacity(terms.all.len()), HashMap::new());
    for (term, id) in terms.all.iter().zip(0_u32..) {
        shape_of.push(match *term {
            Term::Reduced { left, right, .. } => {
                let (a, b): (u32, u32) = (shape_of[left as usize], shape_of[right as usize]);
                *shapes.entry(if op.is_built_in() { (a.min(b), a.max(b)) } else { (a, b) }).or_insert(id)
            }
            _ => id,
        });
    }
    let first = results(0)?;
    for rank in 1..size {
        let mut differing = None;
        join(&first, &results(rank)?, |overlap, a, b| {
            if differing.is_none() && shape_of[a as usize] != shape_of[b as usize] {
                differing = Some((rank, overlap.left()));
            }
        })?;
        if differing.is_some() {
            return Ok(differing);
        }
    }
    Ok(None)
}
