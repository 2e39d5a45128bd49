//! What is to be synthesised: a collective, with the parameters that the library's schedules take.

use goalc_base::{Error, Result};

use crate::ir::{Collective, ElementType, MAX_ELEMENTS, ReduceOp, Slot};
use crate::lang::{Instance, Parameter};

/// The most ranks for which a schedule is synthesised. An allgather has two operations for each pair of ranks.
pub const MAX_RANKS: usize = 2048;

/// A collective with equal counts.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Request {
    /// One of [`Request::COLLECTIVES`].
    pub collective: Collective,
    /// MPI's count, the library's `n`: the elements in one rank's block or, where there are no blocks, in the vector.
    pub count: u64,
    /// The library's `T`.
    pub element: ElementType,
    /// For a collective that reduces. It must commute.
    pub op: ReduceOp,
    /// For a collective that has one.
    pub root: usize,
}

impl Request {
    /// The collectives that can be synthesised.
    pub const COLLECTIVES: &[Collective] = &[
        Collective::Allgather,
        Collective::ReduceScatter,
        Collective::Allreduce,
        Collective::Bcast,
        Collective::Reduce,
        Collective::Alltoall,
    ];

    /// With the library's defaults: 1,024 elements of `f64`, summed, and rank 0 as the root.
    pub fn new(collective: Collective) -> Self {
        Self { collective, count: 1024, element: ElementType::F64, op: ReduceOp::Sum, root: 0 }
    }

    /// Sets a parameter by the library's name for it: `n`, `T`, `op` or `root`.
    pub fn define(mut self, name: &str, value: impl Into<Parameter>) -> Result<Self> {
        match (name, value.into()) {
            ("n", Parameter::Integer(count @ 0..)) => self.count = count as u64,
            ("root", Parameter::Integer(root @ 0..)) if self.takes(Slot::Root) => self.root = root as usize,
            ("T", Parameter::Name(element)) => {
                let unknown = || Error::usage(format!("`{element}` is not an element type"));
                self.element = ElementType::from_name(&element).ok_or_else(unknown)?;
            }
            ("op", Parameter::Name(op)) if self.takes(Slot::Op) => self.op = ReduceOp::named(&op),
            _ => {
                let op = if self.takes(Slot::Op) { ", `op` (a reduction)" } else { "" };
                let root = if self.takes(Slot::Root) { ", `root` (a rank)" } else { "" };
                return Err(Error::usage(format!(
                    "`{name}` cannot be given this value: {} takes `n` (a count), `T` (an element type){op}{root}",
                    self.collective
                )));
            }
        }
        Ok(self)
    }

    pub(super) fn takes(&self, slot: Slot) -> bool {
        self.collective.signature().1.contains(&slot)
    }

    /// The bytes in [`Request::count`].
    pub(super) fn bytes(&self) -> u64 {
        self.count * self.element.size() as u64
    }

    /// The parameters for a library schedule.
    pub(super) fn instance(&self) -> Instance {
        let instance = Instance::new().offer("n", self.count as usize).offer("T", self.element);
        instance.offer("op", self.op.clone()).offer("root", self.root)
    }

    pub(super) fn validate(&self, ranks: usize) -> Result<()> {
        let Self { collective, count, element, op, root } = self;
        let refusal = if !Self::COLLECTIVES.contains(collective) {
            let names: Vec<_> = Self::COLLECTIVES.iter().map(Collective::to_string).collect();
            format!("{collective} cannot be synthesised; these can: {}", names.join(", "))
        } else if ranks > MAX_RANKS {
            format!("schedules are synthesised for up to {MAX_RANKS} ranks, and the topology has {ranks}")
        } else if *root >= ranks {
            format!("there is no rank {root} among {ranks} to be the root")
        } else if count.saturating_mul(ranks as u64) > MAX_ELEMENTS {
            format!("{count} elements on each of {ranks} ranks are past the limit of {MAX_ELEMENTS} in all")
        } else if self.takes(Slot::Op) && !op.accepts(*element) {
            format!("`{op}` is not defined for {element}")
        } else {
            return Ok(());
        };
        Err(Error::usage(refusal))
    }
}
