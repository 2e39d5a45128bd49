//! Whether all ranks of a right allreduce combine their operands alike, and so get the same bits.

use hashbrown::HashMap;

use super::terms::{Pieces, Term, TermId, Terms};
use super::values::Memory;
use crate::blocks::{Block, Fallible, TooIrregular, join};
use crate::ir::{ReduceOp, Region, Schedule};

/// Terms of a representative that may be followed into other ranks' frames. That takes some seconds.
const MAX_FOLLOWED: usize = 1 << 24;

/// Finds a rank, and positions of `target`, that are not computed as on rank 0.
pub fn find_other_bits(
    schedule: &Schedule,
    terms: &Terms,
    memory: &Memory,
    op: &ReduceOp,
    target: Region,
) -> Fallible<Option<(u32, Block)>> {
    let mut trees =
        Trees { schedule, terms, commutes: op.is_built_in(), of_term: HashMap::new(), numbers: HashMap::new() };
    let first = memory.read(0, target)?;
    // What is unchanged by the generators of a symmetry is unchanged by all of it.
    let others =
        schedule.symmetry.as_ref().map_or_else(|| (1..schedule.size).collect(), |symmetry| symmetry.generators());
    for rank in others {
        let (pieces, frame) = match &schedule.symmetry {
            None => (memory.read(rank, target)?, 0),
            Some(symmetry) => {
                let mut pieces = Pieces::new();
                for block in symmetry.cut(target.buffer, target.range()) {
                    let start = symmetry.address(symmetry.inverse(rank), target.buffer, block.start);
                    let found = memory.read(0, target.buffer.region(start..start + block.end - block.start))?;
                    pieces.extend(found.into_iter().map(|(piece, term)| (piece.moved(block.start as i64, 0), term)));
                }
                (pieces, rank)
            }
        };
        let mut pairs = Vec::new();
        join(&first, &pieces, |overlap, a, b| pairs.push((overlap.left(), a, b)))?;
        for (positions, a, b) in pairs {
            let (a, b) = (terms.unwrap(schedule, a, 0), terms.unwrap(schedule, b, frame));
            if a != b && trees.number(a)? != trees.number(b)? {
                return Ok(Some((rank, positions)));
            }
        }
    }
    Ok(None)
}

/// A term, and the rank in whose frame it stands.
type Framed = (TermId, u32);

/// The results are right, so all their operands are aligned, and only ranks and brackets tell two trees apart.
#[derive(PartialEq, Eq, Hash)]
enum Tree {
    Leaf { rank: u32 },
    Node(u32, u32),
}

/// Gives equal numbers to terms with equal bits.
struct Trees<'a> {
    schedule: &'a Schedule,
    terms: &'a Terms,
    /// Whether swapping two operands changes no bits.
    commutes: bool,
    of_term: HashMap<Framed, u32>,
    numbers: HashMap<Tree, u32>,
}

impl Trees<'_> {
    fn number(&mut self, root: Framed) -> Fallible<u32> {
        let mut pending = vec![root];
        while let Some(&(term, frame)) = pending.last() {
            let tree = match self.terms.all[term as usize] {
                Term::Reduced { left, right, .. } => {
                    let operands = [left, right].map(|operand| self.terms.unwrap(self.schedule, operand, frame));
                    match operands.map(|operand| self.of_term.get(&operand).copied()) {
                        [Some(a), Some(b)] if self.commutes => Tree::Node(a.min(b), a.max(b)),
                        [Some(a), Some(b)] => Tree::Node(a, b),
                        [first, _] => {
                            pending.push(operands[usize::from(first.is_some())]);
                            continue;
                        }
                    }
                }
                // One of the two is 0, as only rank 0 has inputs where there are frames.
                Term::Input { rank, .. } => Tree::Leaf { rank: rank + frame },
                Term::Kernel { .. } | Term::OfPeer { .. } => unreachable!("the results are reductions of inputs"),
            };
            let next = self.numbers.len() as u32;
            self.of_term.insert((term, frame), *self.numbers.entry(tree).or_insert(next));
            pending.pop();
            if self.of_term.len() > self.terms.all.len() + MAX_FOLLOWED {
                return Err(TooIrregular);
            }
        }
        Ok(self.of_term[&root])
    }
}
