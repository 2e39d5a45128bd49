//! Permutational symmetry: which entries of a tensor equal which others, up to a sign or a conjugation.
//!
//! A [`Symmetry`] is a group of [`Relation`]s, listed whole. `notation` reads and writes one as text, `infer` finds
//! that of a result from those of its operands, and `tolerance` says when data has one.

pub mod infer;
mod notation;
pub mod tolerance;

use std::sync::Arc;

use goalc_base::{Error, Result};
use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::DType;
use crate::storage::element::Scalar;

/// The most relations in a group, which is that of quadruple excitations with an exchange of bra and ket: 4! · 4! · 2.
/// Inference looks at pairs of them.
pub const MOST_RELATIONS: usize = 1152;

/// What happens to a value when its indices are permuted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Phase {
    pub negates: bool,
    pub conjugates: bool,
}

impl Phase {
    pub const NONE: Self = Self { negates: false, conjugates: false };

    /// Both, one after the other.
    pub fn then(self, other: Self) -> Self {
        Self { negates: self.negates ^ other.negates, conjugates: self.conjugates ^ other.conjugates }
    }

    #[inline(always)]
    pub fn of<T: Scalar>(self, value: T) -> T {
        let conjugates = self.conjugates && T::DTYPE.is_complex();
        let value = if conjugates { T::from_complex(value.to_complex().conj()) } else { value };
        // Adding zero turns a negative zero positive, as an absent entry is.
        if self.negates { value.negated().plus(T::ZERO) } else { value }
    }

    pub fn apply<T: Scalar>(self, values: &mut [T]) {
        if self != Self::NONE {
            values.iter_mut().for_each(|value| *value = self.of(*value));
        }
    }
}

/// States that `T[x] = phase(T[y])` for every index `x`, where `y[m] = x[modes[m]]`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Relation {
    pub modes: SmallVec<[u8; 8]>,
    pub phase: Phase,
}

impl Relation {
    pub fn new(modes: impl IntoIterator<Item = usize>, phase: Phase) -> Self {
        Self { modes: modes.into_iter().map(|mode| mode as u8).collect(), phase }
    }

    /// The index `y`, given `x`. It serves as well for tiles and for labels.
    pub fn image<'a, I: Copy>(&'a self, index: &'a [I]) -> impl Iterator<Item = I> + 'a {
        self.modes.iter().map(|&mode| index[usize::from(mode)])
    }

    /// The index `x`, given `y`.
    pub fn preimage<I: Clone>(&self, image: &[I]) -> SmallVec<[I; 6]> {
        let mut index: SmallVec<[I; 6]> = image.iter().cloned().collect();
        self.modes.iter().zip(image).for_each(|(&mode, item)| index[usize::from(mode)] = item.clone());
        index
    }

    /// Where a mode's index comes from.
    pub fn source(&self, mode: usize) -> usize {
        usize::from(self.modes[mode])
    }

    /// The relation that follows from using this one and then the other.
    fn then(&self, other: &Self) -> Self {
        Self { modes: other.image(&self.modes).collect(), phase: self.phase.then(other.phase) }
    }
}

/// The permutations of modes under which a tensor stays the same, changes its sign or is conjugated.
///
/// It is written with a letter for each mode. A few generators are enough, and all that follows from them holds too.
///
/// ```
/// use goalc::tensor::{Symmetry, Tensor};
///
/// let amplitudes: Symmetry = "ijab = -jiab = -ijba".parse()?;
/// assert_eq!(amplitudes.size(), 4);
///
/// let skew = Tensor::from_dense(&[2, 2], vec![0.0, 3.0, -3.0, 0.0])?;
/// assert!(skew.with_symmetry(&"ij = -ji".parse()?).is_ok());
/// assert!(skew.with_symmetry(&"ij = conj(ji)".parse()?).is_err());
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Symmetry {
    /// Sorted, so the identity is first. No two have the same permutation.
    relations: Arc<[Relation]>,
}

impl Symmetry {
    /// That of any tensor with so many modes.
    pub fn none(order: usize) -> Self {
        Self { relations: [Relation::new(0..order, Phase::NONE)].into() }
    }

    /// All that follows from some relations among `order` modes.
    #[doc(hidden)]
    pub fn generated(order: usize, generators: &[Relation]) -> Result<Self> {
        let mut relations = vec![Relation::new(0..order, Phase::NONE)];
        let mut phases: HashMap<_, _> = HashMap::from([(relations[0].modes.clone(), Phase::NONE)]);
        let mut next = 0;
        while let Some(known) = relations.get(next).cloned() {
            for relation in generators.iter().map(|generator| known.then(generator)) {
                match phases.insert(relation.modes.clone(), relation.phase).map(|old| old.then(relation.phase)) {
                    None => relations.push(relation),
                    Some(Phase::NONE) => {}
                    Some(Phase { negates, conjugates }) => {
                        let outcome = [["", "real"], ["zero", "imaginary"]][negates as usize][conjugates as usize];
                        let message = format!("the generators contradict each other: every entry would be {outcome}");
                        return Err(Error::rejected(message));
                    }
                }
            }
            if relations.len() > MOST_RELATIONS {
                return Err(Error::rejected(format!("a symmetry has at most {MOST_RELATIONS} permutations")));
            }
            next += 1;
        }
        Ok(Self::of_group(order, relations))
    }

    /// From all relations of a group, in any order and with repeats.
    ///
    /// If one permutation has two phases, the tensor is zero, real or imaginary. No use is made of that, and only the
    /// relations without a phase are kept.
    fn of_group(order: usize, mut relations: Vec<Relation>) -> Self {
        relations.sort();
        relations.dedup();
        if relations.windows(2).any(|pair| pair[0].modes == pair[1].modes) {
            relations.retain(|relation| relation.phase == Phase::NONE);
        }
        match relations.len() {
            1..=MOST_RELATIONS => Self { relations: relations.into() },
            _ => Self::none(order),
        }
    }

    /// The number of modes.
    pub fn order(&self) -> usize {
        self.relations[0].modes.len()
    }

    /// The number of permutations, the identity included.
    pub fn size(&self) -> usize {
        self.relations.len()
    }

    /// Whether it says nothing.
    pub fn is_none(&self) -> bool {
        self.size() == 1
    }

    /// The identity first.
    #[doc(hidden)]
    pub fn relations(&self) -> &[Relation] {
        &self.relations
    }

    /// A few relations from which the others follow, the simplest first.
    #[doc(hidden)]
    pub fn generators(&self) -> Vec<Relation> {
        let moved = |relation: &Relation| Vec::from_iter((0..self.order()).filter(|&m| relation.source(m) != m));
        let mut candidates = self.relations.to_vec();
        candidates.sort_by_cached_key(|relation| (moved(relation).len(), moved(relation)));
        let (mut generators, mut reached) = (Vec::new(), Self::none(self.order()));
        for relation in candidates {
            if !reached.has(&relation) {
                generators.push(relation);
                reached = Self::generated(self.order(), &generators).expect("a part of a group generates a group");
            }
        }
        generators
    }

    fn has(&self, relation: &Relation) -> bool {
        self.relations.binary_search(relation).is_ok()
    }

    /// Whether all that `other` says follows from this.
    pub fn implies(&self, other: &Self) -> bool {
        other.relations.iter().all(|relation| self.has(relation))
    }

    /// The relations that pass a test, which must be one that leaves a group.
    #[doc(hidden)]
    pub fn subgroup(&self, test: impl Fn(&Relation) -> bool) -> Self {
        Self::of_group(self.order(), self.relations.iter().filter(|relation| test(relation)).cloned().collect())
    }

    /// The same permutations with other phases. `map` must respect [`Phase::then`].
    pub(crate) fn with_phases(&self, map: impl Fn(Phase) -> Phase) -> Self {
        let rephased = |relation: &Relation| Relation { modes: relation.modes.clone(), phase: map(relation.phase) };
        Self { relations: self.relations.iter().map(rephased).collect() }
    }

    /// As it applies to values of a type: real ones are their own conjugates.
    #[doc(hidden)]
    pub fn for_type(&self, dtype: DType) -> Self {
        self.with_phases(|phase| Phase { conjugates: phase.conjugates && dtype.is_complex(), ..phase })
    }

    /// That of the tensor whose mode `i` is this one's `modes[i]`.
    #[doc(hidden)]
    pub fn permuted(&self, modes: &[usize]) -> Self {
        let place = |old: usize| modes.iter().position(|&mode| mode == old).expect("every mode has a place");
        let moved = |old: &Relation| Relation::new(modes.iter().map(|&mode| place(old.source(mode))), old.phase);
        Self::of_group(self.order(), self.relations.iter().map(moved).collect())
    }

    /// The modes with which one can trade places, itself included, ascending.
    #[doc(hidden)]
    pub fn related(&self, mode: usize) -> Vec<usize> {
        (0..self.order()).filter(|&other| self.relations.iter().any(|r| r.source(mode) == other)).collect()
    }

    /// Whether an index is the least of its orbit, which is the set of its images.
    #[doc(hidden)]
    pub fn is_least<I: Copy + Ord>(&self, index: &[I]) -> bool {
        self.relations[1..].iter().all(|relation| relation.image(index).ge(index.iter().copied()))
    }

    /// The number of different images of an index, itself included.
    #[doc(hidden)]
    pub fn orbit_size<I: Copy + Ord>(&self, index: &[I]) -> usize {
        let fixing = self.relations[1..].iter().filter(|relation| relation.image(index).eq(index.iter().copied()));
        self.size() / (1 + fixing.count())
    }

    /// Refuses a shape of another order, or one in which related modes differ in their extents.
    #[doc(hidden)]
    pub fn ensure_fits(&self, shape: &[u64]) -> Result<()> {
        if shape.len() != self.order() {
            let message = format!("the symmetry `{self}` is of {} modes, but the shape is {shape:?}", self.order());
            return Err(Error::rejected(message));
        }
        let pairs = (0..shape.len()).flat_map(|mode| self.related(mode).into_iter().map(move |other| (mode, other)));
        match pairs.into_iter().find(|&(mode, other)| shape[mode] != shape[other]) {
            None => Ok(()),
            Some((mode, other)) => Err(Error::rejected(format!(
                "the symmetry exchanges modes {mode} and {other}, but their extents are {} and {}",
                shape[mode], shape[other]
            ))),
        }
    }
}
