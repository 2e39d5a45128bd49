//! Decides which calls are worth a plan. Making one takes as long as hundreds of small collectives.
//!
//! All ranks of a communicator feed it the same calls, and so come to the same decisions.

use std::hash::{DefaultHasher, Hash, Hasher};

use goalc::schedule::{Collective, ElementType};
use hashbrown::{HashMap, HashSet};

use crate::log::Reason;

/// Shapes that get a plan at first sight. This bounds the loss if none of them comes again.
const PLANS_AT_FIRST_SIGHT: usize = 256;
/// Bytes that take about as long to move as a plan takes to make. A later shape gets its plan when it has moved them.
const BYTES_WORTH_A_PLAN: usize = 1 << 20;
/// Bytes that take about as long to move as the smallest call takes, and that each call therefore counts as at least.
const SMALLEST_CALL_BYTES: usize = 4 << 10;
/// Shapes that are remembered as planned: fewer than the plans that are kept, so that they seldom need planning again.
const MAX_PLANNED_SHAPES: usize = 768;
/// Shapes that are remembered in all, which bounds the memory at about 1 MiB.
const MAX_SHAPES: usize = 8192;
/// Calls between two decisions on whether the counts of a `v` form keep changing.
const CALLS_PER_WINDOW: u32 = 64;
/// Calls in a window that may have had new counts. Above this, planning takes longer than MPI's calls would.
const MAX_NEW_COUNTS_PER_WINDOW: i64 = 8;

/// How a result depends on the order in which the ranks' data is combined.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum OrderDependence {
    /// Every algorithm gives the same bits.
    None,
    /// Algorithms may round differently.
    Rounding,
    /// They may too, and the operation does not commute.
    RankOrder,
}

/// What all ranks know of a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    pub collective: Collective,
    pub element: ElementType,
    pub order: OrderDependence,
    pub root: usize,
    pub bytes: usize,
    /// A digest of unequal counts.
    pub counts: u64,
}

pub fn digest(counts: &impl Hash) -> u64 {
    let mut state = DefaultHasher::new();
    counts.hash(&mut state);
    state.finish()
}

#[derive(Clone, Copy)]
enum Status {
    /// Its calls go to MPI, and have moved this many bytes.
    Counting(usize),
    Planned,
    FasterInMpi(Reason),
}

/// Admits calls whose shape all ranks know.
///
/// A shape whose result depends on the order of combination never moves between MPI and goalc, since equal calls must
/// give equal bits. It is admitted if it is large or among the first of its kind, and otherwise never.
#[derive(Default)]
pub struct PlanAdmission {
    /// The last shape that was admitted.
    latest: Option<Shape>,
    shapes: HashMap<Shape, Status>,
    num_planned: usize,
    num_planned_at_first_sight: usize,
    /// The small shapes that depend on the order and are admitted. They are never forgotten.
    first_order_dependent: HashSet<Shape>,
}

impl PlanAdmission {
    /// `compare_with_mpi` is asked about each shape that would get a plan, and fails if MPI is faster.
    #[inline(always)]
    pub fn admit(&mut self, shape: Shape, compare_with_mpi: impl Fn() -> Result<(), Reason>) -> Result<(), Reason> {
        if self.latest == Some(shape) { Ok(()) } else { self.admit_other(shape, &compare_with_mpi) }
    }

    #[inline(never)]
    fn admit_other(&mut self, shape: Shape, compare_with_mpi: &dyn Fn() -> Result<(), Reason>) -> Result<(), Reason> {
        let depends_on_order = shape.order != OrderDependence::None;
        if depends_on_order && shape.bytes < BYTES_WORTH_A_PLAN && !self.first_order_dependent.contains(&shape) {
            if self.first_order_dependent.len() == PLANS_AT_FIRST_SIGHT {
                return Err(Reason::RareShape);
            }
            self.first_order_dependent.insert(shape);
        }
        self.make_room();
        let status = self.shapes.entry(shape).or_insert(Status::Counting(0));
        if let Status::Counting(bytes) = status {
            *bytes += shape.bytes.max(SMALLEST_CALL_BYTES);
            if !depends_on_order && *bytes < BYTES_WORTH_A_PLAN {
                if self.num_planned_at_first_sight == PLANS_AT_FIRST_SIGHT {
                    return Err(Reason::RareShape);
                }
                self.num_planned_at_first_sight += 1;
            }
            *status = compare_with_mpi().map_or_else(Status::FasterInMpi, |()| Status::Planned);
            self.num_planned += 1;
        }
        if let Status::FasterInMpi(reason) = *status {
            return Err(reason);
        }
        self.latest = Some(shape);
        Ok(())
    }

    fn make_room(&mut self) {
        if self.num_planned > MAX_PLANNED_SHAPES {
            self.shapes.clear();
            self.num_planned = 0;
        } else if self.shapes.len() == MAX_SHAPES {
            self.shapes.retain(|_, status| matches!(status, Status::Planned));
        }
    }
}

/// Admits calls in which each rank knows only its own counts, and so cannot tell whether the others need a new plan.
#[derive(Default)]
pub struct CountHistory {
    seen: HashSet<u64>,
    calls: u32,
    calls_with_new_counts: i64,
    counts_keep_changing: bool,
}

impl CountHistory {
    /// Takes note of a digest of this rank's counts, and says whether it is new.
    pub fn is_new(&mut self, counts: u64) -> bool {
        if self.seen.len() == MAX_PLANNED_SHAPES {
            self.seen.clear();
        }
        self.seen.insert(counts)
    }

    /// Counts a call. At the end of a window, `agree` turns this rank's number of calls with new counts into that of all.
    #[inline]
    pub fn admit(&mut self, has_new_counts: bool, agree: impl FnOnce(i64) -> i64) -> Result<(), Reason> {
        self.calls += 1;
        self.calls_with_new_counts += i64::from(has_new_counts);
        if self.calls == CALLS_PER_WINDOW {
            self.counts_keep_changing = agree(self.calls_with_new_counts) > MAX_NEW_COUNTS_PER_WINDOW;
            self.calls = 0;
            self.calls_with_new_counts = 0;
        }
        if self.counts_keep_changing { Err(Reason::RareShape) } else { Ok(()) }
    }
}
