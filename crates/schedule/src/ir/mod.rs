//! The intermediate representation: buffers, and one dependency graph of operations for each rank.
//!
//! A [`Schedule`] comes from GOAL text, from a [`Builder`] or from `serde`. Each of these derives the dependencies that
//! follow from data flow, so every later stage can rely on them. The proofs, simulators, passes and the runtime all
//! work on this one form.

mod ancestors;
mod blame;
mod buffer;
mod builder;
mod claim;
mod data_dependencies;
mod expected;
mod graph;
mod hosts;
mod join;
mod limits;
mod op;
mod origin;
mod region;
mod schedule;
mod serialization;
mod show;
mod table;

pub use buffer::{Buffer, Role};
pub use builder::{Argument, Builder, Operation};
pub use claim::Collective;
pub use goalc_base::element::{Element, ElementType, ReduceOp};
pub use hosts::Hosts;
pub use region::{BufferId, Region};
pub use schedule::{Schedule, Totals};

#[doc(hidden)]
pub use {
    ancestors::Ancestors,
    claim::{Claim, Slot},
    expected::Expected,
    graph::{Order, Rank},
    limits::{MAX_BUFFERS, MAX_RANKS},
    op::{ANY_SOURCE, ANY_TAG, Access, Action, Exec, Message, Op, Operand, Payload},
    origin::Origin,
    schedule::OpId,
    serialization::Verbatim,
    table::PerOp,
};

pub(crate) use graph::node;
pub(crate) use limits::{MAX_ELEMENTS, MAX_NUMBER};
pub(crate) use op::Reduce;
pub(crate) use origin::{Frame, Origins};
