//! Symbolic data: arrays of values that are known only by how they were made.

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

use super::complete_sums::CompleteSums;
use crate::blocks::{Block, Fallible, MAX_BLOCKS, TooIrregular, join};
use crate::ir::{BufferId, Origin, ReduceOp, Schedule};

pub type TermId = u32;

/// An array of values.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Term {
    /// What a buffer held at the start.
    Input { rank: u32, buffer: BufferId },
    /// What a kernel wrote to one of its regions.
    Kernel { rank: u32, origin: Origin, region: usize },
    /// Element i is `left[i] op right[j]`, where `pairing` gives j.
    Reduced { op: ReduceOp, left: TermId, right: TermId, pairing: Pairing },
    /// What a term of a representative is in the frame of another rank. That term is of another kind.
    OfPeer { peer: u32, term: TermId },
}

/// Which element of its right operand a reduction takes for each of its left one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Pairing {
    /// The one that is so much further on. Every reduction of contiguous regions is of this kind.
    Offset(i64),
    /// The value of a nested block, whose keys are the only elements that the result has.
    Strided(Box<Block>),
}

impl Pairing {
    /// Visits blocks with the keys of `elements`, whose values are the partners of its values.
    pub fn follow(&self, elements: &Block, mut visit: impl FnMut(Block)) -> Fallible<()> {
        match self {
            Self::Offset(offset) => {
                visit(elements.clone().moved(0, *offset));
                Ok(())
            }
            Self::Strided(pairs) => {
                let pairs = [(Block::clone(pairs), ())];
                join(&[(elements.inverse(), ())], &pairs, |overlap, (), ()| visit(overlap.left_to_right()))
            }
        }
    }
}

/// The written parts of a region. Each pairs positions in the region with the elements of a term that they hold.
pub type Pieces = SmallVec<[(Block, TermId); 1]>;

/// Equal terms get equal numbers, and operands get lower ones than their results.
#[derive(Default)]
pub struct Terms {
    pub all: Vec<Term>,
    numbers: HashMap<Term, TermId>,
    /// If present, complete sums all get one term.
    pub complete_sums: Option<CompleteSums>,
}

impl Terms {
    pub fn with_complete_sums(complete_sums: CompleteSums) -> Self {
        Self { complete_sums: Some(complete_sums), ..Self::default() }
    }

    pub fn input(&mut self, rank: u32, buffer: BufferId) -> TermId {
        let term = self.intern(Term::Input { rank, buffer });
        self.complete_sums.iter_mut().for_each(|sums| sums.note_input(term, rank, buffer));
        term
    }

    /// A term in the frame of rank `frame` as one that is no [`Term::OfPeer`], and the frame of that.
    pub fn unwrap(&self, schedule: &Schedule, term: TermId, frame: u32) -> (TermId, u32) {
        match (&self.all[term as usize], &schedule.symmetry) {
            (&Term::OfPeer { peer, term }, Some(symmetry)) => (term, symmetry.apply(frame, peer)),
            _ => (term, frame),
        }
    }

    /// What a representative receives from `peer`, whose send is one of its own in another frame.
    pub fn of_peer(&mut self, schedule: &Schedule, peer: u32, sent: TermId) -> TermId {
        match self.unwrap(schedule, sent, peer) {
            (term, 0) => term,
            (term, peer) => self.intern(Term::OfPeer { peer, term }),
        }
    }

    pub fn intern(&mut self, term: Term) -> TermId {
        *self.numbers.entry(term).or_insert_with_key(|term| {
            self.all.push(term.clone());
            self.all.len() as TermId - 1
        })
    }

    /// What reducing two regions gives.
    pub fn reduce(&mut self, op: &ReduceOp, left: &Pieces, right: &Pieces) -> Fallible<Pieces> {
        let mut reduced = Pieces::new();
        let mut term = |left, right, pairing| self.intern(Term::Reduced { op: op.clone(), left, right, pairing });
        let mut irregular = Vec::new();
        join(left, right, |overlap, left, right| match overlap.left_to_right().shift() {
            Some(offset) => reduced.push((overlap.left(), term(left, right, Pairing::Offset(offset)))),
            None => irregular.push((overlap.left(), left, overlap.right(), right)),
        })?;
        // An element of the left term may occur more than once, each time with another partner.
        for (left_block, left, right_block, right) in irregular {
            let right_block = [(right_block, ())];
            for distinct in left_block.inverse().into_nested()? {
                let mut overlaps = Vec::new();
                join(&[(distinct.inverse(), ())], &right_block, |overlap, (), ()| {
                    overlaps.push((overlap.left(), overlap.left_to_right()));
                })?;
                for (piece, pairs) in overlaps {
                    let pairing = pairs.shift().map_or_else(|| Pairing::Strided(Box::new(pairs)), Pairing::Offset);
                    reduced.push((piece, term(left, right, pairing)));
                }
            }
        }
        if let Some(sums) = &mut self.complete_sums {
            for (elements, term) in &mut reduced {
                if let Term::Reduced { left, right, pairing: Pairing::Offset(0), .. } = self.all[*term as usize] {
                    *term = sums.note_reduction(*term, op, [left, right], elements)?;
                }
            }
        }
        Ok(reduced)
    }

    /// Whether two regions have the same positions written, and the same bits in each whatever the inputs are.
    pub fn are_equal(&self, a: &Pieces, b: &Pieces) -> Fallible<bool> {
        if a == b {
            return Ok(true);
        }
        let count = |pieces: &Pieces| pieces.iter().map(|(block, _)| block.len()).sum::<u64>();
        // Each asks whether the elements of one term at some keys equal those of another at their values.
        let mut questions = Vec::new();
        let mut common = 0;
        join(a, b, |overlap, first, second| {
            common += overlap.len();
            questions.push((first, second, overlap.left_to_right()));
        })?;
        if common != count(a) || common != count(b) {
            return Ok(false);
        }
        // The same strided reduction, cut in two ways, gives different terms. Their operands are compared then.
        let mut asked = HashSet::new();
        while let Some((first, second, pairs)) = questions.pop() {
            if first == second && pairs.shift() == Some(0) || !asked.insert((first, second, pairs.clone())) {
                continue;
            } else if asked.len() > MAX_BLOCKS {
                return Err(TooIrregular);
            }
            if let (&Term::OfPeer { peer, term }, &Term::OfPeer { peer: other_peer, term: other }) =
                (&self.all[first as usize], &self.all[second as usize])
                && peer == other_peer
            {
                questions.push((term, other, pairs));
                continue;
            }
            let (
                Term::Reduced { op, left, right, pairing },
                Term::Reduced { op: other_op, left: other_left, right: other_right, pairing: other_pairing },
            ) = (&self.all[first as usize], &self.all[second as usize])
            else {
                return Ok(false);
            };
            if op != other_op {
                return Ok(false);
            }
            let mut halfway = Vec::new();
            other_pairing.follow(&pairs, |block| halfway.push(block.inverse()))?;
            for block in halfway {
                pairing.follow(&block, |block| questions.push((*right, *other_right, block.inverse())))?;
            }
            questions.push((*left, *other_left, pairs));
        }
        Ok(true)
    }
}
