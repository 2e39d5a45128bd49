//! What the engine asks of the place where tensors live: one process, or many ranks.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Weak};

use goalc_base::Result;
use goalc_planner::ir::graph::{Graph, Node, NodeId};
use goalc_planner::plan::fusion::Kernel;
use goalc_planner::plan::stage::Stage;
use goalc_planner::plan::{Observed, Steps};
use goalc_tensor::kernel::sweep::Sweep;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::storage::tiles::TileMap;
use goalc_tensor::{DType, Function, Label, Symmetry, Tensor};

use super::loops::Room;

/// Tensors by name.
pub(crate) type Named<V> = hashbrown::HashMap<String, V>;

/// A tensor with a label for each mode.
pub(crate) type Labelled<'a, V> = (&'a V, &'a [Label]);

/// Equal for a value and its clones. It does not keep their entries alive.
pub(crate) type Identity = Weak<dyn Any + Send + Sync>;

/// What is known of a tensor without looking at its entries.
pub(crate) struct Outline {
    pub shape: Vec<u64>,
    pub dtype: DType,
    pub dense: bool,
    /// The entries held, zeros included.
    pub stored: u64,
    /// The memory that it takes where the limit applies: on the fullest rank, or on the device.
    pub bytes: u64,
    /// Its tiles, if it is tiled. It then does not count as dense.
    pub tiles: Option<Arc<TileMap>>,
    /// Whether its entries have not been counted, because that would take communication.
    pub is_estimate: bool,
}

/// What is to become of an input's tiles.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Tiling {
    /// It is tiled if it has a symmetry or blocks.
    Sought,
    /// It is tiled if it has a symmetry, or is so already.
    Kept,
    Undone,
}

/// Where several ranks run one program, each runs the engine and makes the same calls in the same order. The engine
/// decides by what these methods return and nothing else, so every rank must get the same answers, errors included.
///
/// Unless a method takes labels, its operands have one shape.
pub(crate) trait Backend {
    /// A handle, cheap to clone.
    type Value: Clone;
    /// Whether every chain of elementwise work is to become one sweep.
    const JOINS_SWEEPS: bool = true;

    fn identity(value: &Self::Value) -> Identity;
    fn outline(&self, value: &Self::Value) -> Outline;
    fn nnz(&mut self, value: &Self::Value) -> Result<u64>;
    /// The stored entries in each of `bins` equal ranges of a mode.
    fn histogram(&mut self, value: &Self::Value, mode: usize, bins: usize) -> Result<Vec<u64>>;
    /// The whole of a small tensor, in this process.
    fn gather(&mut self, value: &Self::Value) -> Result<Tensor>;
    /// The memory to plan for when the user sets no limit.
    fn free_memory(&mut self) -> Result<u64>;
    /// The multiply-adds done so far.
    fn multiply_adds(&mut self) -> Result<u64>;

    /// False for a forecast, which has nothing to gather.
    fn has_values(&self) -> bool {
        true
    }

    /// Checks the symmetry that is declared for an input, and brings it into the form that is asked for.
    fn prepare(&mut self, name: &str, value: &Self::Value, _: Option<&Symmetry>, _: Tiling) -> Result<Self::Value>;
    /// Whether no value has an infinity or a NaN.
    fn are_finite(&mut self, values: &[&Self::Value]) -> Result<bool>;

    /// Whether a value's elements stay in a file. Slices of it do too, and cost nothing.
    fn is_mapped(&self, _value: &Self::Value) -> bool {
        false
    }
    /// The same value in memory.
    fn loaded(&mut self, value: &Self::Value) -> Result<Self::Value> {
        Ok(value.clone())
    }

    /// Until further notice, an operation that would allocate more fails with `ErrorKind::OutOfMemory`.
    fn limit(&mut self, bytes: Option<u64>);
    /// Takes a value that the engine has finished with. Its memory may serve again.
    fn release(&mut self, value: Self::Value);
    /// Frees what is kept only to make later runs faster, and keeps no more.
    fn drop_caches(&mut self) {}
    /// Lines for `--explain` about the operations since the last call.
    fn remarks(&mut self) -> Vec<String>;
    fn end_stage(&mut self) {}
    /// Says which node the next operations compute, so that its result can be laid out for its users.
    fn anticipate(&mut self, graph: &Graph, node: NodeId);
    /// Runs a stage as [`StageRun::run`](super::loops::StageRun::run) does, if ranks are to take some iterations each.
    fn share_out_loops(
        &mut self,
        _: (&Steps, &Stage),
        _wholes: &[Option<Self::Value>],
        _: Room,
        _slices: Option<&[Range<u64>]>,
    ) -> Result<Option<(Vec<Self::Value>, Observed)>> {
        Ok(None)
    }

    /// A tensor that the program spells out, usually a scalar. Every rank passes the whole of it.
    fn constant(&mut self, value: Tensor) -> Result<Self::Value>;
    /// A dense one is about to be filled by [`Backend::add_block`].
    fn zeros(&mut self, shape: &[u64], dtype: DType, dense: bool) -> Result<Self::Value>;
    fn cast(&mut self, value: &Self::Value, dtype: DType) -> Result<Self::Value>;
    /// The same tensor, dense or sparse as suits its entries.
    fn compact(&mut self, value: &Self::Value) -> Result<Self::Value>;
    /// Discards entries below the run's threshold.
    fn prune(&mut self, value: &Self::Value) -> Result<Self::Value>;

    fn slice(&mut self, value: &Self::Value, mode: usize, range: Range<u64>) -> Result<Self::Value>;
    fn concatenate(&mut self, pieces: &[Self::Value], mode: usize) -> Result<Self::Value>;
    fn add_block(&mut self, whole: &mut Self::Value, origin: &[u64], piece: &Self::Value) -> Result<()>;
    /// Permutes, and repeats along the labels of `out` that the operand lacks. Its labels are distinct.
    fn broadcast(&mut self, value: Labelled<Self::Value>, out: &[Label], shape: &[u64]) -> Result<Self::Value>;

    /// An einsum of one operand, of two, or of more in one pass over the entries of the first. If `drops`, as
    /// [`Backend::prune`] too.
    fn product(&mut self, operands: &[Labelled<Self::Value>], out: &[Label], drops: bool) -> Result<Self::Value>;
    /// A formula of operands of any labels and types, reduced over the labels that `out` lacks.
    fn sweep(&mut self, sweep: &Sweep, operands: &[Labelled<Self::Value>], out: &[Label]) -> Result<Self::Value>;
    /// A sum with coefficients or a quotient, straight from operands of any labels, if those are tiled.
    fn on_tiles(
        &mut self,
        node: &Node,
        operands: &[Labelled<Self::Value>],
        shape: &[u64],
    ) -> Result<Option<Self::Value>>;
    /// The results of several stages from one kernel, if the backend has it and the inputs suit it.
    fn fused(&mut self, _kernel: &Kernel, _inputs: &[Self::Value]) -> Result<Option<Vec<Self::Value>>> {
        Ok(None)
    }
    fn scale(&mut self, value: &Self::Value, factor: f64) -> Result<Self::Value>;
    fn sum(&mut self, terms: &[Self::Value]) -> Result<Self::Value>;
    fn divide(&mut self, numerator: &Self::Value, denominator: &Self::Value) -> Result<Self::Value>;
    /// One where the comparison holds, and zero elsewhere. The operands have one type, which the result has too.
    fn compare(
        &mut self,
        comparison: Comparison,
        left: &Self::Value,
        right: &Self::Value,
        support: Support,
    ) -> Result<Self::Value>;
    fn apply(&mut self, function: Function, value: &Self::Value) -> Result<Self::Value>;
    /// Applies a function to the entries that are not zero, and leaves the rest zero.
    fn apply_to_nonzeros(&mut self, function: Function, value: &Self::Value) -> Result<Self::Value>;
}
