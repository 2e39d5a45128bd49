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
mod ensure;
mod ensured_results;
mod expected;
mod gemm;
mod graph;
mod hosts;
mod join;
mod layout;
mod layouts;
mod limits;
mod op;
mod origin;
mod region;
mod schedule;
mod serialization;
mod show;
mod show_region;
mod symmetry;
mod table;
mod view;

pub use buffer::{Buffer, Role};
pub use builder::{Argument, Builder, Operation};
pub use claim::Collective;
pub use goalc_base::element::{Element, ElementType, ReduceOp};
pub use hosts::Hosts;
pub use region::{BufferId, Region};
pub use schedule::{Schedule, Totals};
pub use view::{Subscript, View};

#[doc(hidden)]
pub use {
    ancestors::Ancestors,
    claim::{Claim, Slot},
    ensure::Ensure,
    expected::Expected,
    gemm::Gemm,
    graph::{Order, Rank},
    layout::{Axis, Layout},
    layouts::Layouts,
    limits::{MAX_AXES, MAX_BUFFERS, MAX_RANKS},
    op::{ANY_SOURCE, ANY_TAG, Access, Action, Exec, Message, Op, Operand, Payload},
    origin::Origin,
    region::LayoutId,
    schedule::OpId,
    serialization::Verbatim,
    symmetry::{Group, Symmetry},
    table::PerOp,
};

pub(crate) use graph::node;
pub(crate) use limits::{MAX_ELEMENTS, MAX_NUMBER};
pub(crate) use op::Reduce;
pub(crate) use origin::{Frame, Origins};
pub(crate) use view::out_of_bounds;
