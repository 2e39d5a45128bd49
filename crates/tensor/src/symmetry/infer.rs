//! The symmetry of a result, from those of its operands.
//!
//! A permutation of the result's modes is a symmetry if it maps the expression to itself: after summed indices are
//! renamed, equal factors or terms are exchanged, and each operand's own relations are used. The kernels call this on
//! tensors and the planner on nodes, so both find the same.

use smallvec::SmallVec;

use super::{Phase, Relation, Symmetry};
use crate::{DType, Function, Label};

/// The permutations of a sum's modes that are tried, which are all for seven modes of one extent.
const MOST_CANDIDATES: usize = 5040;

/// A use of a tensor in an expression.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    /// Equal for uses of one tensor.
    pub tensor: usize,
    pub symmetry: &'a Symmetry,
    /// They all differ.
    pub labels: &'a [Label],
}

/// What symmetry says of a product.
pub struct OfProduct {
    /// Over the result's labels.
    pub result: Symmetry,
    /// The permutations of the summed labels that leave every term as it is. One term of each orbit is enough.
    pub terms: Symmetry,
}

/// `out` and `summed` together are the labels of the factors.
pub fn product([a, b]: [Use; 2], out: &[Label], summed: &[Label]) -> OfProduct {
    let labels = [out, summed].concat();
    let places = |factor: Use| Vec::from_iter(factor.labels.iter().filter_map(|l| labels.iter().position(|x| x == l)));
    let (of_a, of_b) = (places(a), places(b));
    let orders = [(&of_a, &of_b), (&of_b, &of_a)].into_iter().take(1 + usize::from(a.tensor == b.tensor));
    let (mut of_result, mut of_terms) = (Vec::new(), Vec::new());
    for (a_becomes, b_becomes) in orders {
        for g in a.symmetry.relations() {
            for h in b.symmetry.relations().iter().filter(|h| h.phase.conjugates == g.phase.conjugates) {
                let from_a = a_becomes.iter().copied().zip(g.image(&of_a));
                let moves = from_a.chain(b_becomes.iter().copied().zip(h.image(&of_b)));
                let Some(sources) = consistent(moves, out.len(), labels.len()) else { continue };
                let phase = Phase { negates: g.phase.negates ^ h.phase.negates, ..g.phase };
                let (kept, others) = sources.split_at(out.len());
                of_result.push(Relation::new(kept.iter().copied(), phase));
                if phase == Phase::NONE && kept.is_sorted() {
                    of_terms.push(Relation::new(others.iter().map(|source| source - out.len()), phase));
                }
            }
        }
    }
    OfProduct { result: Symmetry::of_group(out.len(), of_result), terms: Symmetry::of_group(summed.len(), of_terms) }
}

/// The permutation of `count` places that makes some moves, if there is one that leaves the first `kept` among themselves.
fn consistent(moves: impl Iterator<Item = (usize, usize)>, kept: usize, count: usize) -> Option<SmallVec<[usize; 12]>> {
    let mut sources = smallvec::smallvec![usize::MAX; count];
    for (place, source) in moves {
        let known: &mut usize = &mut sources[place];
        if (place < kept) != (source < kept) || ![usize::MAX, source].contains(known) {
            return None;
        }
        *known = source;
    }
    (0..count).all(|source| sources.contains(&source)).then_some(sources)
}

/// A denominator's sign is not passed on, since a quotient by zero has the sign of its numerator alone.
pub fn quotient(numerator: Use, denominator: Use, out: &[Label]) -> Symmetry {
    let unsigned = denominator.symmetry.subgroup(|relation| !relation.phase.negates);
    product([Use { tensor: 0, ..numerator }, Use { tensor: 1, symmetry: &unsigned, ..denominator }], out, &[]).result
}

/// A term in the one form that all of its spellings share: its tensor, its labels, whether it is conjugated, and the
/// bits of its coefficient.
type Spelling = (usize, SmallVec<[Label; 8]>, bool, u64);

fn spelling(coefficient: f64, term: Use, labels: &[Label], outer: Phase) -> Spelling {
    let (labels, phase) = term.symmetry.least_image(labels);
    let phase = phase.then(outer);
    (term.tensor, labels, phase.conjugates, if phase.negates { -coefficient } else { coefficient }.to_bits())
}

impl Symmetry {
    /// The least labels under which the tensor has the value that it has under these, up to the phase.
    #[doc(hidden)]
    pub fn least_image(&self, labels: &[Label]) -> (SmallVec<[Label; 8]>, Phase) {
        let images = self.relations().iter().map(|relation| (relation.image(labels).collect(), relation.phase));
        images.min().expect("every group has the identity")
    }
}

/// That of a sum of terms with real coefficients, each repeated along the labels of `out` that it lacks.
pub fn sum(terms: &[(f64, Use)], out: &[Label], shape: &[u64], dtype: DType) -> Symmetry {
    let place = |label: &Label| out.iter().position(|own| own == label).expect("a sum has its terms' labels");
    let spelt = |sources: &[usize], phase: Phase| {
        let one = |&(coefficient, term): &(f64, Use)| {
            let labels = SmallVec::<[Label; 8]>::from_iter(term.labels.iter().map(|l| sources[place(l)] as Label));
            spelling(coefficient, term, &labels, phase)
        };
        let mut all = Vec::from_iter(terms.iter().map(one));
        all.sort();
        all
    };
    let is_repeated = |(number, (_, term)): (usize, &(f64, Use))| {
        !term.symmetry.is_none() || terms[..number].iter().any(|(_, earlier)| earlier.tensor == term.tensor)
    };
    if !terms.iter().enumerate().any(is_repeated) {
        return Symmetry::none(out.len());
    }
    let phases = [false, true].map(|conjugates| [false, true].map(|negates| Phase { negates, conjugates }));
    let phases = phases[..1 + usize::from(dtype.is_complex())].as_flattened();
    let written = spelt(&Vec::from_iter(0..out.len()), Phase::NONE);
    let mut relations = Vec::new();
    for sources in permutations_of_equal(shape) {
        let holding = phases.iter().filter(|&&phase| spelt(&sources, phase) == written);
        relations.extend(holding.map(|&phase| Relation::new(sources.iter().copied(), phase)));
    }
    Symmetry::of_group(out.len(), relations)
}

/// The permutations that exchange only modes of equal extents, above 1. None if there are too many.
fn permutations_of_equal(shape: &[u64]) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::from_iter(0..shape.len())];
    for mode in (0..shape.len()).filter(|&mode| shape[mode] > 1) {
        let known = all.len();
        for earlier in (0..mode).filter(|&earlier| shape[earlier] == shape[mode]) {
            all.extend_from_within(..known);
            all.iter_mut().rev().take(known).for_each(|sources| sources.swap(earlier, mode));
        }
        if all.len() > MOST_CANDIDATES {
            return Vec::new();
        }
    }
    all
}

/// That of a function of every element: an odd function keeps a sign, an even one drops it, and others lose the relation.
pub fn function(function: Function, argument: &Symmetry) -> Symmetry {
    match function {
        Function::Conj | Function::Tanh | Function::Sin | Function::Sinh | Function::Sign => argument.clone(),
        Function::Cos | Function::Cosh => argument.with_phases(|phase| Phase { negates: false, ..phase }),
        Function::Abs | Function::Nonzero => argument.with_phases(|_| Phase::NONE),
        Function::Real => argument.with_phases(|phase| Phase { conjugates: false, ..phase }),
        Function::Imag => argument.with_phases(|p| Phase { negates: p.negates ^ p.conjugates, conjugates: false }),
        _ => argument.subgroup(|relation| relation.phase == Phase::NONE),
    }
}
