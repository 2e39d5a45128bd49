//! The price of a step in time, multiply-adds and memory. Times are nanoseconds on one core, good for ranking only.

use goalc_tensor::DType;
use goalc_tensor::storage::forms::indices::Indices;

use super::estimate::{self, Estimate, product};
use super::settings::Settings;
use super::stage::Stage;
use crate::ir::graph::{Graph, Node, Op};
use crate::network::Objective;

const CALL: f64 = 1500.0;
/// A GPU could do this much of a core's work in the time that it takes to start a step and wait for it.
const GPU_CALL: f64 = 5e6;
const GEMM_MULTIPLY_ADD: f64 = 0.042;
/// A side of a matrix product of this length doubles its time, by the packing that is then not repaid.
const GEMM_SHORT_SIDE: f64 = 12.0;
const VECTOR_MULTIPLY_ADD: f64 = 0.15;
const SCALAR_MULTIPLY_ADD: f64 = 0.8;
const ELEMENT_READ: f64 = 0.4;
const ELEMENT_WRITE: f64 = 0.5;
/// Added for each element of a result too large for the cache.
const ELEMENT_SPILL: f64 = 1.0;
const CACHE_BYTES: f64 = 16e6;
const ENTRY_SCAN: f64 = 1.0;
const ENTRY_GROUP: f64 = 8.0;
const FUNCTION: f64 = 4.0;

/// The kernels' own threshold for making a sparse operand dense for one product.
const DENSIFIED_FROM: f64 = 0.04;
/// What a kernel holds for each entry of a sparse operand, beside the operand.
const ENTRY_WORKSPACE: f64 = 16.0;

/// Bytes that no machine has, charged for a result with more elements than allowed.
pub(super) const FORBIDDEN: f64 = 1e30;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Price {
    pub nanoseconds: f64,
    pub multiply_adds: f64,
    /// Bytes held during the step, beside its operands and result.
    pub workspace: f64,
}

fn entry_bytes(tensor: &Estimate, dtype: DType) -> f64 {
    let index = |extent: f64| Indices::width_for(extent as u64) as f64;
    dtype.size() as f64 + tensor.modes.iter().map(|mode| index(mode.extent)).sum::<f64>()
}

pub(super) fn bytes(tensor: &Estimate, dtype: DType) -> f64 {
    if tensor.dense { tensor.elements() * dtype.size() as f64 } else { tensor.entries * entry_bytes(tensor, dtype) }
}

/// The bytes that a node's value adds. A dense window is a view.
pub(super) fn held(node: &Node, value: &Estimate) -> f64 {
    if value.dense && matches!(node.op, Op::Window(_)) { 0.0 } else { bytes(value, node.dtype) }
}

fn reading(tensor: &Estimate) -> f64 {
    if tensor.dense { tensor.elements() * ELEMENT_READ } else { tensor.entries * ENTRY_GROUP }
}

fn writing(tensor: &Estimate, dtype: DType) -> f64 {
    let spill = if bytes(tensor, dtype) > CACHE_BYTES { ELEMENT_SPILL } else { 0.0 };
    if tensor.dense { tensor.elements() * (ELEMENT_WRITE + spill) } else { tensor.entries * ENTRY_GROUP }
}

fn sorting_space(tensor: &Estimate, dtype: DType) -> f64 {
    if tensor.dense { 0.0 } else { bytes(tensor, dtype) + tensor.entries * ENTRY_WORKSPACE }
}

/// The price of taking a piece, and the bytes that it holds. A dense piece is a view.
pub(super) fn slice(whole: &Estimate, piece: &Estimate, dtype: DType) -> (Price, f64) {
    let (entries, size) =
        if whole.dense { (0.0, 0.0) } else { (whole.entries + 4.0 * piece.entries, bytes(piece, dtype)) };
    (Price { nanoseconds: CALL / 4.0 + entries * ENTRY_SCAN, ..Price::default() }, size)
}

/// The time to add a piece to a result.
pub(super) fn gathering(piece: &Estimate, dtype: DType) -> f64 {
    CALL / 2.0 + writing(piece, dtype)
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Prices {
    pub settings: Settings,
    /// While ordering, results above this many bytes are charged for the loops that they would need.
    pub largest: Option<f64>,
}

impl Prices {
    pub fn new(settings: Settings) -> Self {
        Self { settings, largest: None }
    }

    fn call(&self) -> f64 {
        if self.settings.for_gpu { GPU_CALL } else { CALL }
    }

    fn objective(&self, nanoseconds: f64, multiply_adds: f64) -> f64 {
        match self.settings.objective {
            Objective::Time => nanoseconds,
            // Time only breaks ties.
            Objective::Operations => multiply_adds + nanoseconds * 1e-3,
        }
    }

    pub fn of_stage(&self, stage: &Stage) -> f64 {
        self.objective(stage.nanoseconds, stage.multiply_adds)
    }

    /// What the search for an order minimises.
    pub fn cost(&self, price: Price, result: &Estimate, dtype: DType) -> f64 {
        let excess = self.largest.map_or(1.0, |largest| (bytes(result, dtype) / largest).clamp(1.0, 1e12));
        self.objective(price.nanoseconds, price.multiply_adds) * excess
    }

    /// The cost of every step of an ordered graph, each computed whole.
    pub fn of_graph(&self, graph: &Graph, estimates: &[Estimate]) -> f64 {
        let price = |id| self.step(&graph[id], &estimate::of_operands(&graph[id].operands, estimates), &estimates[id]);
        graph.ids().map(price).map(|price| self.objective(price.nanoseconds, price.multiply_adds)).sum()
    }

    /// Bytes that keep an intermediate with too many elements out of any plan.
    pub fn surcharge(&self, value: &Estimate) -> f64 {
        let stored = if value.dense { value.elements() } else { value.entries };
        if self.settings.max_elements.is_some_and(|most| stored > most as f64) { stored * FORBIDDEN } else { 0.0 }
    }

    /// `operands` and `result`, whole or pieces, are under the node's labels.
    pub fn step(&self, node: &Node, operands: &[Estimate], result: &Estimate) -> Price {
        let dtype = node.dtype;
        let passes = self.call() + operands.iter().map(reading).sum::<f64>() + writing(result, dtype);
        let copies = |operands: &[Estimate]| {
            operands.iter().map(|operand| bytes(operand, dtype) + sorting_space(operand, dtype)).sum()
        };
        let (nanoseconds, workspace) = match (&node.op, operands) {
            (Op::Input { .. } | Op::Constant(_), _) => (0.0, 0.0),
            (Op::Window(_), _) => return slice(&operands[0], result, dtype).0,
            (Op::Product, [a, b]) => return self.pair(a, b, a.times(b).entries, result, dtype),
            (Op::Fused, _) => return self.fused(&Vec::from_iter(operands), result, dtype),
            (Op::Product, _) => (passes, sorting_space(&operands[0], dtype)),
            (Op::Sum(coefficients), _) => {
                let scaled = operands.iter().zip(coefficients).filter(|(_, coefficient)| coefficient.to_f64() != 1.0);
                let scaled: f64 = scaled.map(|(operand, _)| bytes(operand, dtype)).sum();
                // A sparse term is repeated entry by entry along the labels that it lacks.
                let repeated = |term: &Estimate| {
                    term.density() * result.elements() * (entry_bytes(result, dtype) + ENTRY_WORKSPACE)
                };
                let listed: f64 = operands.iter().filter(|term| !term.dense).map(repeated).sum();
                (passes, if operands.len() == 1 { 0.0 } else { scaled + 2.0 * listed })
            }
            (Op::Divide, [numerator, denominator]) => {
                let made_dense = if numerator.dense && !denominator.dense { 3.0 * bytes(result, dtype) } else { 0.0 };
                (2.0 * passes, made_dense + sorting_space(result, dtype) + sorting_space(denominator, dtype))
            }
            (Op::Compare(_), [left, right]) if left.dense && right.dense => (passes, bytes(result, dtype)),
            (Op::Compare(_), _) => (3.0 * passes, 2.0 * (copies(operands) + bytes(result, dtype))),
            (_, [_]) => (passes + FUNCTION * result.entries, copies(operands)),
            _ => (6.0 * passes, 4.0 * (bytes(result, dtype) + sorting_space(result, dtype))),
        };
        Price { nanoseconds, multiply_adds: 0.0, workspace }
    }

    /// The kernels convert operands when that is faster, so this is the cheapest of the forms that they consider.
    pub fn pair(&self, a: &Estimate, b: &Estimate, products: f64, result: &Estimate, dtype: DType) -> Price {
        let volume = |of: &Estimate, shared: bool, kept: bool| {
            let other = if std::ptr::eq(of, a) { b } else { a };
            let in_role = |label| other.mode(label).is_some() == shared && result.mode(label).is_some() == kept;
            product(of.modes.iter().filter(|mode| in_role(mode.label)).map(|mode| mode.extent))
        };
        let (batch, m, n, k) =
            (volume(a, true, true), volume(a, false, true), volume(b, false, true), volume(a, true, false));
        let size = dtype.size() as f64;
        let as_dense = |x: &Estimate| match x.dense {
            // Only a matrix is sure to have strides that need no copy.
            true => (reading(x), if x.modes.len() > 2 && m.min(n).min(k) > 1.0 { bytes(x, dtype) } else { 0.0 }),
            false => (x.elements() + 2.0 * x.entries, x.elements() * size),
        };
        let as_sparse = |x: &Estimate| {
            let listed = Estimate { dense: false, ..x.clone() };
            let conversion = if x.dense { (2.0 * x.elements(), bytes(&listed, dtype)) } else { (0.0, 0.0) };
            (conversion.0 + reading(&listed), conversion.1 + sorting_space(&listed, dtype))
        };
        let price = |x: (f64, f64), y: (f64, f64), multiply_adds: f64, each: f64, result_space: f64| Price {
            nanoseconds: self.call() + x.0 + y.0 + multiply_adds * each + writing(result, dtype),
            multiply_adds,
            workspace: x.1 + y.1 + result_space,
        };
        let may_be_dense = |x: &Estimate| x.dense || x.density() >= DENSIFIED_FROM;
        let mut best = price(as_sparse(a), as_sparse(b), products, SCALAR_MULTIPLY_ADD, 0.0);
        if result.dense {
            best.nanoseconds += result.entries * ENTRY_GROUP;
            best.workspace += result.entries * entry_bytes(result, dtype);
        }
        let mut consider = |other: Price| {
            if other.nanoseconds < best.nanoseconds {
                best = other;
            }
        };
        let whole_result = if result.dense { 0.0 } else { result.elements() };
        if may_be_dense(a) && may_be_dense(b) {
            let gemm = GEMM_MULTIPLY_ADD * size / 8.0 * (1.0 + GEMM_SHORT_SIDE * (1.0 / m + 1.0 / n + 1.0 / k));
            let each = if dtype == DType::I64 { SCALAR_MULTIPLY_ADD } else { gemm.min(ELEMENT_READ) };
            let mut dense = price(as_dense(a), as_dense(b), batch * m * n * k, each, whole_result * size);
            dense.nanoseconds += whole_result * (ELEMENT_WRITE + ELEMENT_READ);
            consider(dense);
        }
        for (sparse, dense, width) in [(a, b, n), (b, a, m)].into_iter().filter(|(_, dense, _)| may_be_dense(dense)) {
            let (time, copy) = as_dense(dense);
            let copy = if width > 1.0 { dense.elements() * size } else { copy };
            consider(price(as_sparse(sparse), (time, copy), sparse.entries * width, VECTOR_MULTIPLY_ADD, 0.0));
        }
        best
    }

    /// One pass over the entries of the first operand.
    pub fn fused(&self, operands: &[&Estimate], result: &Estimate, dtype: DType) -> Price {
        let (driver, factors) = (Estimate { dense: false, ..operands[0].clone() }, &operands[1..]);
        let mut own: Vec<_> =
            factors.iter().flat_map(|factor| &factor.modes).filter(|mode| driver.mode(mode.label).is_none()).collect();
        own.sort_by_key(|mode| mode.label);
        own.dedup_by_key(|mode| mode.label);
        let points = product(own.iter().map(|mode| mode.extent));
        let vector = own.iter().map(|mode| mode.extent).fold(1.0, f64::max);
        let multiply_adds = driver.entries * points * factors.len() as f64;
        let listing = if operands[0].dense { 2.0 * driver.elements() } else { 0.0 };
        let packing: f64 = factors.iter().filter(|factor| factor.modes.len() > 2).map(|factor| reading(factor)).sum();
        let each = VECTOR_MULTIPLY_ADD + ENTRY_SCAN / vector;
        Price {
            // Calls are charged as for the pairs, so that a pass wins only by the work that it saves.
            nanoseconds: self.call() * factors.len() as f64
                + listing
                + packing
                + reading(&driver)
                + multiply_adds * each
                + writing(result, dtype),
            multiply_adds,
            workspace: sorting_space(&driver, dtype)
                + factors.iter().map(|factor| factor.elements() * dtype.size() as f64).sum::<f64>(),
        }
    }
}
