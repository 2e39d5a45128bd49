//! The reductions, and the loop that folds a batch of values into the elements of the result.

use serde::{Deserialize, Serialize};

use super::access::with_width;
use crate::DType;
use crate::storage::element::Scalar;
use crate::storage::simd;
use crate::storage::summation::{Compensated, RUN, add_pairwise};

/// A long run is folded in this many lanes at once.
const LANES: usize = 16;

/// How the values at many points become one. A NaN among them makes a maximum or a minimum NaN.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reduction {
    Sum,
    Max,
    Min,
    /// Zero annihilates.
    Prod,
}

impl Reduction {
    pub const ALL: [(&str, Self); 4] =
        [("sum", Self::Sum), ("max", Self::Max), ("min", Self::Min), ("prod", Self::Prod)];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].0
    }

    /// The value that changes no other.
    #[inline(always)]
    pub(in crate::kernel) fn identity<T: Scalar>(self) -> T {
        match self {
            Self::Sum => T::ZERO,
            Self::Prod => T::ONE,
            // Infinities saturate to the extreme integers.
            Self::Max => T::from_complex(f64::NEG_INFINITY.into()),
            Self::Min => T::from_complex(f64::INFINITY.into()),
        }
    }

    #[inline(always)]
    pub(in crate::kernel) fn combine<T: Scalar>(self, x: T, y: T) -> T {
        match self {
            Self::Sum => x.plus(y),
            Self::Max => x.larger(y),
            Self::Min => x.smaller(y),
            Self::Prod => x.annihilating_times(y),
        }
    }
}

/// Some elements of a result, while values are folded into them.
pub(super) struct Totals<'a, T> {
    reduction: Reduction,
    pub values: &'a mut [T],
    /// For sums, what rounding has left out of each so far.
    errors: Vec<T>,
    lanes: Vec<T>,
}

impl<'a, T: Scalar> Totals<'a, T> {
    /// `values` must be zeros.
    pub fn new(reduction: Reduction, values: &'a mut [T]) -> Self {
        let is_compensated = reduction == Reduction::Sum && T::DTYPE != DType::I64;
        if reduction != Reduction::Sum {
            values.fill(reduction.identity());
        }
        Self {
            reduction,
            errors: vec![T::ZERO; if is_compensated { values.len() } else { 0 }],
            values,
            lanes: Vec::new(),
        }
    }

    /// Folds each row of `terms` into the `width` elements from its place on. With a width of one, rows may be longer.
    pub fn add(&mut self, places: &[u64], terms: &[T], width: usize) {
        // Each arm is compiled for its own reduction.
        simd::vectorised(
            #[inline(always)]
            || match self.reduction {
                Reduction::Sum => self.add_by(Reduction::Sum, places, terms, width),
                Reduction::Max if !T::DTYPE.is_complex() => self.add_by(Reduction::Max, places, terms, width),
                Reduction::Min if !T::DTYPE.is_complex() => self.add_by(Reduction::Min, places, terms, width),
                _ => self.add_by(Reduction::Prod, places, terms, width),
            },
        );
    }

    #[inline(always)]
    fn add_by(&mut self, reduction: Reduction, places: &[u64], mut terms: &[T], width: usize) {
        let Self { values, errors, lanes, .. } = self;
        let row = terms.len() / places.len();
        let mut settle = |place: usize, part: T| match errors.get_mut(place).filter(|_| reduction == Reduction::Sum) {
            Some(error) => {
                let mut total = Compensated { sum: values[place], error: *error };
                total.add(part);
                (values[place], *error) = (total.sum, total.error);
            }
            None => values[place] = reduction.combine(values[place], part),
        };
        if width == 1 {
            for run in places.chunk_by(|a, b| a == b) {
                settle(run[0] as usize, fold(reduction, terms.split_off(..run.len() * row).unwrap_or_default()));
            }
            return;
        }
        lanes.resize(width, T::ZERO);
        with_width(
            width,
            #[inline(always)]
            |width| {
                let lanes = &mut lanes[..width];
                for run in places.chunk_by(|a, b| a == b) {
                    let (first, rest) = terms.split_off(..run.len() * width).unwrap_or_default().split_at(width);
                    lanes.copy_from_slice(first);
                    for row in rest.chunks_exact(width) {
                        lanes.iter_mut().zip(row).for_each(|(lane, &term)| *lane = reduction.combine(*lane, term));
                    }
                    (run[0] as usize..).zip(&*lanes).for_each(|(place, &part)| settle(place, part));
                }
            },
        );
    }
}

/// Reduces each row's terms, lane by lane. The rows start at `starts`, counted from the first, and each has as many
/// lanes in `out` as each of its entries has in `terms`. An empty row gets `otherwise`.
pub(in crate::kernel) fn fold_rows<T: Scalar>(
    reduction: Reduction,
    starts: &[u32],
    terms: &[T],
    otherwise: T,
    out: &mut [T],
) {
    #[inline(always)]
    fn by<T: Scalar>(reduction: Reduction, starts: &[u32], mut terms: &[T], otherwise: T, width: usize, out: &mut [T]) {
        let is_flat = LANES.is_multiple_of(width);
        for (out, span) in out.chunks_exact_mut(width).zip(starts.windows(2)) {
            let (onwards, len) = (terms, (span[1] - span[0]) as usize * width);
            let own = terms.split_off(..len).unwrap_or_default();
            if reduction == Reduction::Sum && len > RUN * if is_flat { LANES } else { width } {
                out.fill(T::ZERO);
                add_pairwise(out, 0..len / width, RUN, &mut |entries, out| {
                    let terms = &own[entries.start * width..entries.end * width];
                    fold_rows(reduction, &[0, entries.len() as u32], terms, otherwise, out);
                });
            } else if is_flat {
                let lanes = fold_flat(reduction, onwards, len, width);
                for lane in 0..width {
                    out[lane] = std::hint::select_unpredictable(len == 0, otherwise, lanes[lane]);
                }
            } else if len == 0 {
                out.fill(otherwise);
            } else {
                out.copy_from_slice(&own[..width]);
                for entry in own[width..].chunks_exact(width) {
                    out.iter_mut().zip(entry).for_each(|(lane, &term)| *lane = reduction.combine(*lane, term));
                }
            }
        }
    }
    simd::with_widest_arithmetic(
        #[inline(always)]
        |_| {
            with_width(
                out.len() / (starts.len() - 1),
                #[inline(always)]
                |width| match reduction {
                    Reduction::Sum => by(Reduction::Sum, starts, terms, otherwise, width, out),
                    Reduction::Max => by(Reduction::Max, starts, terms, otherwise, width, out),
                    Reduction::Min => by(Reduction::Min, starts, terms, otherwise, width, out),
                    Reduction::Prod => by(Reduction::Prod, starts, terms, otherwise, width, out),
                },
            );
        },
    );
}

/// Reduces the first `len` terms to the first `width` lanes. A short row takes no branch that depends on its length,
/// since the terms after it are read too, and then left out.
#[inline(always)]
fn fold_flat<T: Scalar>(reduction: Reduction, terms: &[T], len: usize, width: usize) -> [T; LANES] {
    let (mut lanes, whole) = ([reduction.identity::<T>(); LANES], len - len % LANES);
    match terms[whole..].first_chunk::<LANES>() {
        Some(last) => {
            for lane in 0..LANES {
                lanes[lane] =
                    std::hint::select_unpredictable((lane as u32) < (len % LANES) as u32, last[lane], lanes[lane]);
            }
        }
        None => lanes = padded(&terms[whole..len], reduction.identity()),
    }
    for chunk in terms[..whole].as_chunks::<LANES>().0 {
        for lane in 0..LANES {
            lanes[lane] = reduction.combine(lanes[lane], chunk[lane]);
        }
    }
    // Otherwise the compiler follows single lanes from the halving back through the loops above.
    lanes = std::hint::black_box(lanes);
    for half in [8, 4, 2, 1] {
        for lane in 0..if half >= width { half } else { 0 } {
            lanes[lane] = reduction.combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes
}

#[cold]
fn padded<T: Scalar>(terms: &[T], padding: T) -> [T; LANES] {
    std::array::from_fn(|lane| terms.get(lane).copied().unwrap_or(padding))
}

/// The reduction of at least one term.
#[inline(always)]
fn fold<T: Scalar>(reduction: Reduction, terms: &[T]) -> T {
    let in_turn = |first: T, terms: &[T]| terms.iter().fold(first, |total, &term| reduction.combine(total, term));
    let ([first, others @ ..], rest) = terms.as_chunks::<LANES>() else { return in_turn(terms[0], &terms[1..]) };
    let mut lanes = *first;
    for chunk in others {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &term)| *lane = reduction.combine(*lane, term));
    }
    for half in [LANES / 2, LANES / 4] {
        (0..half).for_each(|lane| lanes[lane] = reduction.combine(lanes[lane], lanes[lane + half]));
    }
    in_turn(in_turn(lanes[0], &lanes[1..LANES / 4]), rest)
}
