//! The price of a step in time, multiply-adds and memory. Times are nanoseconds on one core, good for ranking only.

use goalc_base::costs::{DeviceCosts, KernelCosts};
use goalc_tensor::DType;
use goalc_tensor::kernel::sweep::{Step, Sweep};
use goalc_tensor::storage::forms::indices::Indices;

use super::cluster::Cluster;
use super::estimate::{self, Estimate, product};
use super::settings::Settings;
use super::stage::Stage;
use crate::ir::graph::{Graph, Node, Op};
use crate::network::Objective;

/// A side of a matrix product of this length doubles its time, by the packing that is then not repaid.
const GEMM_SHORT_SIDE: f64 = 12.0;
/// The shares of the cost of a dense element that reading it and writing it take.
const READ_SHARE: f64 = 0.4;
const WRITE_SHARE: f64 = 0.5;
/// A result of more bytes than this leaves the cache, and each of its elements is then moved once more.
const CACHE_BYTES: f64 = 16e6;

/// The share of the cost of a dense element that reading it from a tile takes, through tables of offsets.
const TILE_READ_SHARE: f64 = 0.6;
/// The bookkeeping of a tile, and that of a step on tiles, take as long as moving so many dense elements.
const ELEMENTS_PER_TILE: f64 = 100.0;
const ELEMENTS_PER_TILED_CALL: f64 = 20_000.0;
/// What a product of tiles holds of its smaller operand at a time.
const PACKED_BYTES: f64 = 5e6;

/// The bytes that reading any part of a file brings in with it.
const FILE_READ_BYTES: f64 = 65_536.0;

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
    match tensor.dense {
        true => tensor.stored() * dtype.size() as f64,
        false => tensor.entries * entry_bytes(tensor, dtype),
    }
}

/// The bytes that a node's value adds. A dense window is a view, and so is an input that stays in its file.
pub(super) fn held(node: &Node, value: &Estimate) -> f64 {
    let is_view = value.is_array() && matches!(node.op, Op::Window(_)) || node.is_input() && value.is_mapped;
    if is_view { 0.0 } else { bytes(value, node.dtype) }
}

fn sorting_space(tensor: &Estimate, dtype: DType) -> f64 {
    if tensor.dense { 0.0 } else { bytes(tensor, dtype) + tensor.entries * ENTRY_WORKSPACE }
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

    /// Plans are priced for one core, also where they will run on a GPU.
    fn costs(&self) -> &KernelCosts {
        &self.settings.costs.cpu
    }

    /// The price of starting a step. For a GPU it is the core's time for the work that the GPU could do meanwhile.
    fn call(&self) -> f64 {
        let DeviceCosts { cpu, gpu } = &self.settings.costs;
        if self.settings.for_gpu { gpu.call * cpu.gemm_multiply_add / gpu.gemm_multiply_add } else { cpu.call }
    }

    /// The same for a step on tiles, which first works out its result's map.
    fn tiled_call(&self) -> f64 {
        self.call() + ELEMENTS_PER_TILED_CALL * self.costs().dense_element
    }

    fn reading(&self, tensor: &Estimate) -> f64 {
        if let Some(tiles) = tensor.tiled() {
            tensor.entries * (TILE_READ_SHARE + ELEMENTS_PER_TILE / tiles.tile_elements) * self.costs().dense_element
        } else if tensor.dense {
            tensor.elements() * READ_SHARE * self.costs().dense_element
        } else {
            tensor.entries * self.costs().sparse_entry
        }
    }

    fn writing(&self, tensor: &Estimate, dtype: DType) -> f64 {
        let spill = if bytes(tensor, dtype) > CACHE_BYTES { 1.0 } else { 0.0 };
        if let Some(tiles) = tensor.tiled() {
            // A tile is finished while it is in the cache, however large the tensor is.
            tensor.stored() * (WRITE_SHARE + ELEMENTS_PER_TILE / tiles.tile_elements) * self.costs().dense_element
        } else if tensor.dense {
            tensor.elements() * (WRITE_SHARE + spill) * self.costs().dense_element
        } else {
            tensor.entries * self.costs().sparse_entry
        }
    }

    /// The price of taking a piece, and the bytes that it holds. A dense piece is a view.
    pub fn slice(&self, whole: &Estimate, piece: &Estimate, dtype: DType) -> (Price, f64) {
        let (entries, size) = match whole.tiled() {
            Some(_) => (2.0 * piece.stored() + ELEMENTS_PER_TILED_CALL, bytes(piece, dtype)),
            None if whole.dense => (0.0, 0.0),
            None => (whole.entries + 4.0 * piece.entries, bytes(piece, dtype)),
        };
        (
            Price { nanoseconds: self.costs().call / 4.0 + entries * self.costs().dense_element, ..Price::default() },
            size,
        )
    }

    /// The time to load a piece of an input from its file, in which the last mode is taken to be the fastest.
    pub fn loading(&self, whole: &Estimate, piece: &Estimate, dtype: DType) -> f64 {
        let last_cut = piece.modes.iter().zip(&whole.modes).rposition(|(own, whole)| own.extent < whole.extent);
        let run_bytes =
            product(piece.modes[last_cut.unwrap_or(0)..].iter().map(|mode| mode.extent)) * dtype.size() as f64;
        self.call() + piece.elements() * (1.0 + FILE_READ_BYTES / run_bytes.max(1.0)) * self.costs().dense_element
    }

    /// The time to add a piece to a result.
    pub fn gathering(&self, piece: &Estimate, dtype: DType) -> f64 {
        self.costs().call / 2.0 + self.writing(piece, dtype)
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
        let stored = value.stored();
        if self.settings.max_elements.is_some_and(|most| stored > most as f64) { stored * FORBIDDEN } else { 0.0 }
    }

    /// `operands` and `result`, whole or pieces, are under the node's labels.
    pub fn step(&self, node: &Node, operands: &[Estimate], result: &Estimate) -> Price {
        let dtype = node.dtype;
        let passes = self.call()
            + operands.iter().map(|operand| self.reading(operand)).sum::<f64>()
            + self.writing(result, dtype);
        let copies = |operands: &[Estimate]| {
            operands.iter().map(|operand| bytes(operand, dtype) + sorting_space(operand, dtype)).sum()
        };
        let (nanoseconds, workspace) = match (&node.op, operands) {
            (Op::Input { .. } | Op::Constant(_), _) => (0.0, 0.0),
            (Op::Window(_), _) => return self.slice(&operands[0], result, dtype).0,
            (Op::Product, [a, b]) => return self.pair(a, b, a.times(b).entries, result, dtype),
            (Op::Sum(_) | Op::Divide | Op::Apply(_), _) if result.tiled().is_some() => {
                let reading = operands.iter().map(|operand| self.reading(operand)).sum::<f64>();
                let share = result.stored() / result.entries.max(1.0);
                let each = if matches!(node.op, Op::Sum(_)) { 0.0 } else { self.costs().function };
                (self.tiled_call() + share * reading + self.writing(result, dtype) + each * result.stored(), 0.0)
            }
            (Op::Sweep(sweep), _) => self.sweep(node, sweep, operands, result),
            (Op::OneHot(_), _) => (passes, bytes(result, dtype)),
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
            (_, [_]) => (passes + self.costs().function * result.entries, copies(operands)),
            _ => (6.0 * passes, 4.0 * (bytes(result, dtype) + sorting_space(result, dtype))),
        };
        Price { nanoseconds, multiply_adds: 0.0, workspace }
    }

    /// The time and the workspace of a sweep.
    fn sweep(&self, node: &Node, sweep: &Sweep, operands: &[Estimate], result: &Estimate) -> (f64, f64) {
        let (points, dtype) = (estimate::swept(node, sweep, operands), sweep.dtype);
        let of_step = |step: &Step| match step {
            Step::Apply(..) => self.costs().function,
            _ => READ_SHARE * self.costs().dense_element,
        };
        let each: f64 = sweep.formula.steps.iter().map(of_step).sum();
        let sparse = || operands.iter().filter(|operand| !operand.is_array());
        let (listing, workspace) = if points.dense {
            (0.0, sparse().map(|operand| operand.elements() * dtype.size() as f64).sum())
        } else {
            // A join lists its points, each with its place in every sparse operand.
            let is_joined = sparse().count() > 1;
            let listed = if is_joined { sorting_space(&points, dtype) } else { 0.0 };
            let sorted: f64 = sparse().map(|operand| sorting_space(operand, dtype)).sum();
            (if is_joined { self.reading(&points) } else { 0.0 }, listed + sorted)
        };
        let totals = if node.order < node.extents.len() { 2.0 * bytes(result, dtype) } else { 0.0 };
        (self.call() + listing + each * points.entries + self.writing(result, dtype), workspace + totals)
    }

    /// The kernels convert operands when that is faster, so this is the cheapest of the forms that they consider.
    pub fn pair(&self, a: &Estimate, b: &Estimate, products: f64, result: &Estimate, dtype: DType) -> Price {
        let price = self.pair_on_one_rank(a, b, products, result, dtype);
        // Slices along an index that all three have are shared out without repeating any of them.
        let shared = result.modes.iter().filter(|mode| a.mode(mode.label).is_some() && b.mode(mode.label).is_some());
        let slices = product(shared.map(|mode| mode.extent));
        let cluster = self.settings.cluster.map(|all| Cluster { ranks: (all.ranks / slices).max(1.0), ..all });
        let moving = cluster.map_or(0.0, |cluster| cluster.product([a, b, result].map(|tensor| bytes(tensor, dtype))));
        Price { nanoseconds: price.nanoseconds + moving, ..price }
    }

    fn pair_on_one_rank(&self, a: &Estimate, b: &Estimate, products: f64, result: &Estimate, dtype: DType) -> Price {
        let volume = |of: &Estimate, shared: bool, kept: bool| {
            let other = if std::ptr::eq(of, a) { b } else { a };
            let in_role = |label| other.mode(label).is_some() == shared && result.mode(label).is_some() == kept;
            product(of.modes.iter().filter(|mode| in_role(mode.label)).map(|mode| mode.extent))
        };
        let (batch, m, n, k) =
            (volume(a, true, true), volume(a, false, true), volume(b, false, true), volume(a, true, false));
        let size = dtype.size() as f64;
        let gemm =
            self.costs().gemm_multiply_add * size / 8.0 * (1.0 + GEMM_SHORT_SIDE * (1.0 / m + 1.0 / n + 1.0 / k));
        if a.dense && b.dense && [a, b, result].iter().any(|x| x.tiled().is_some()) {
            let multiply_adds = products * result.tiles.as_ref().map_or(1.0, |tiles| tiles.work);
            let each = gemm.min(READ_SHARE * self.costs().dense_element);
            let moving = self.reading(a) + self.reading(b) + self.writing(result, dtype);
            let nanoseconds = self.tiled_call() + moving + multiply_adds * each;
            return Price { nanoseconds, multiply_adds, workspace: PACKED_BYTES.min(a.entries.min(b.entries) * size) };
        }
        let as_dense = |x: &Estimate| match x.dense {
            true if x.tiled().is_some() => {
                (self.reading(x) + x.elements() * self.costs().dense_element, x.elements() * size)
            }
            // Only a matrix is sure to have strides that need no copy.
            true => (self.reading(x), if x.modes.len() > 2 && m.min(n).min(k) > 1.0 { bytes(x, dtype) } else { 0.0 }),
            false => ((x.elements() + 2.0 * x.entries) * self.costs().dense_element, x.elements() * size),
        };
        let as_sparse = |x: &Estimate| {
            let listed = Estimate { dense: false, tiles: None, ..x.clone() };
            let conversion = if x.dense {
                (2.0 * x.elements() * self.costs().dense_element, bytes(&listed, dtype))
            } else {
                (0.0, 0.0)
            };
            (conversion.0 + self.reading(&listed), conversion.1 + sorting_space(&listed, dtype))
        };
        let price = |x: (f64, f64), y: (f64, f64), multiply_adds: f64, each: f64, result_space: f64| Price {
            nanoseconds: self.call() + x.0 + y.0 + multiply_adds * each + self.writing(result, dtype),
            multiply_adds,
            workspace: x.1 + y.1 + result_space,
        };
        let may_be_dense = |x: &Estimate| x.dense || x.density() >= DENSIFIED_FROM;
        let mut best = price(as_sparse(a), as_sparse(b), products, self.costs().scalar_multiply_add, 0.0);
        if result.dense {
            best.nanoseconds += result.entries * self.costs().sparse_entry;
            best.workspace += result.entries * entry_bytes(result, dtype);
        }
        let mut consider = |other: Price| {
            if other.nanoseconds < best.nanoseconds {
                best = other;
            }
        };
        let whole_result = if result.dense { 0.0 } else { result.elements() };
        if may_be_dense(a) && may_be_dense(b) {
            let each = if dtype == DType::I64 {
                self.costs().scalar_multiply_add
            } else {
                gemm.min(READ_SHARE * self.costs().dense_element)
            };
            let mut dense = price(as_dense(a), as_dense(b), batch * m * n * k, each, whole_result * size);
            dense.nanoseconds += whole_result * (WRITE_SHARE + READ_SHARE) * self.costs().dense_element;
            consider(dense);
        }
        for (sparse, dense, width) in [(a, b, n), (b, a, m)].into_iter().filter(|(_, dense, _)| may_be_dense(dense)) {
            let (time, copy) = as_dense(dense);
            let copy = if width > 1.0 { dense.elements() * size } else { copy };
            consider(price(
                as_sparse(sparse),
                (time, copy),
                sparse.entries * width,
                self.costs().vector_multiply_add,
                0.0,
            ));
        }
        best
    }

    /// A masked product of matrices. Each entry of the mask walks the shorter of a row and a column.
    fn masked(&self, [mask, factors @ ..]: [&Estimate; 3], result: &Estimate, dtype: DType) -> Price {
        let multiply_adds = factors.iter().map(|factor| mask.times(factor).entries).fold(f64::INFINITY, f64::min);
        let all = [mask, factors[0], factors[1]];
        Price {
            nanoseconds: self.call()
                + all.iter().map(|operand| self.reading(operand)).sum::<f64>()
                + multiply_adds * self.costs().scalar_multiply_add
                + self.writing(result, dtype),
            multiply_adds,
            workspace: all.iter().map(|operand| sorting_space(operand, dtype)).sum(),
        }
    }

    /// One pass over the entries of the first operand.
    pub fn fused(&self, operands: &[&Estimate], result: &Estimate, dtype: DType) -> Price {
        if estimate::of_masked_product(operands, |label| result.mode(label).is_some()).is_some() {
            return self.masked([operands[0], operands[1], operands[2]], result, dtype);
        }
        let (driver, factors) = (Estimate { dense: false, tiles: None, ..operands[0].clone() }, &operands[1..]);
        let mut own: Vec<_> =
            factors.iter().flat_map(|factor| &factor.modes).filter(|mode| driver.mode(mode.label).is_none()).collect();
        own.sort_by_key(|mode| mode.label);
        own.dedup_by_key(|mode| mode.label);
        let points = product(own.iter().map(|mode| mode.extent));
        let vector = own.iter().map(|mode| mode.extent).fold(1.0, f64::max);
        let multiply_adds = driver.entries * points * factors.len() as f64;
        let listing = if operands[0].dense { 2.0 * driver.elements() * self.costs().dense_element } else { 0.0 };
        let packing: f64 =
            factors.iter().filter(|factor| factor.modes.len() > 2).map(|factor| self.reading(factor)).sum();
        let each = self.costs().vector_multiply_add + self.costs().dense_element / vector;
        Price {
            // Calls are charged as for the pairs, so that a pass wins only by the work that it saves.
            nanoseconds: self.call() * factors.len() as f64
                + listing
                + packing
                + self.reading(&driver)
                + multiply_adds * each
                + self.writing(result, dtype),
            multiply_adds,
            workspace: sorting_space(&driver, dtype)
                + factors.iter().map(|factor| factor.elements() * dtype.size() as f64).sum::<f64>(),
        }
    }
}
