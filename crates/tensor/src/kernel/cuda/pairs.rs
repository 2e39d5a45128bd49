//! Dense products of tensors that are symmetric or antisymmetric in pairs of modes.
//!
//! Each such pair is packed into one mode over a triangle, which halves the work of cuBLAS. A pair of the result is then
//! unpacked. So the ladder term of coupled cluster takes an eighth of its multiply-adds.

use goalc_base::Result;
use goalc_device::launch::{Argument, Grid};

use super::kernels::{Kernels, PAIRS};
use super::operand::{Operand, Roles};
use crate::Label;
use crate::storage::forms::dense::{row_major, volume};
use crate::symmetry::Phase;

/// As in `pairs.cu`.
const MOST_LOOPS: usize = 16;
/// A product with fewer rows, columns or terms is bound by memory, so packing would only add to its time.
const SMALLEST_SIDE: f64 = 128.0;
/// The places of a triangle are numbered in 32 bits.
const LONGEST_MODE: u64 = 1 << 16;

/// Two labels whose exchange changes at most the sign. The packed mode has the first.
#[derive(Clone, Copy, PartialEq)]
struct Pair {
    labels: [Label; 2],
    is_antisymmetric: bool,
}

/// `Loops` in `pairs.cu`.
#[repr(C)]
struct Loops(u64, [[u64; 7]; MOST_LOOPS]);

impl Argument for Loops {}

/// The pairs among some labels that an operand's symmetry exchanges by themselves. They may overlap.
fn pairs_among(operand: &Operand, labels: &[Label]) -> Vec<Pair> {
    let relations = operand.tensor.symmetry.iter().flat_map(|symmetry| symmetry.relations());
    let pairs = relations.filter(|relation| !relation.phase.conjugates).filter_map(|relation| {
        let moved = (0..operand.labels.len()).filter(|&mode| relation.source(mode) != mode);
        let moved: [Label; 2] = Vec::from_iter(moved.map(|mode| operand.labels[mode])).try_into().ok()?;
        let places = labels.iter().copied().filter(|label| moved.contains(label));
        let labels: [Label; 2] = Vec::from_iter(places).try_into().ok()?;
        (3..=LONGEST_MODE)
            .contains(&operand.extent(labels[0]))
            .then_some(Pair { labels, is_antisymmetric: relation.phase != Phase::NONE })
    });
    pairs.collect()
}

/// The loops of an operand's packed form, the slowest first, with their labels. `doubled` pairs are summed over.
fn loops_of(operand: &Operand, labels: &[Label], pairs: &[Pair], doubled: &[Label]) -> (Loops, Vec<Label>, Vec<u64>) {
    let (mut loops, mut kept, mut shape) = (Loops(0, [[0; 7]; MOST_LOOPS]), Vec::new(), Vec::new());
    for &label in labels.iter().rev().filter(|&label| pairs.iter().all(|pair| pair.labels[1] != *label)) {
        let (extent, stride) = (operand.extent(label), operand.stride(label) as u64);
        let own =
            pairs.iter().find(|pair| pair.labels[0] == label).map_or([extent, extent, 0, 0, 0, 0, stride], |pair| {
                let (rows, fast) = (extent - u64::from(pair.is_antisymmetric), operand.stride(pair.labels[1]) as u64);
                [
                    extent,
                    rows * (rows + 1) / 2,
                    1,
                    pair.is_antisymmetric.into(),
                    doubled.contains(&label).into(),
                    stride,
                    fast,
                ]
            });
        loops.1[kept.len()] = own;
        kept.insert(0, label);
        shape.insert(0, own[1]);
    }
    loops.0 = kept.len() as u64;
    (loops, kept, shape)
}

impl Kernels {
    /// The product of dense operands, if they have such pairs and it is large enough to gain.
    pub(super) fn gemm_of_triangles(&self, a: &Operand, b: &Operand, roles: &Roles) -> Result<Option<Operand>> {
        let of_b = pairs_among(b, &roles.summed);
        let summed = pairs_among(a, &roles.summed).into_iter().filter(|pair| of_b.contains(pair));
        let mut pairs: Vec<Pair> = Vec::new();
        for pair in summed.chain(pairs_among(a, &roles.left)).chain(pairs_among(b, &roles.right)) {
            if pairs.iter().all(|known| !known.labels.iter().any(|label| pair.labels.contains(label))) {
                pairs.push(pair);
            }
        }
        let sides = [a.extents(&roles.left), b.extents(&roles.right), a.extents(&roles.summed)];
        if pairs.is_empty()
            || sides.iter().any(|side| volume(side) < SMALLEST_SIDE)
            || a.labels.len() + b.labels.len() > MOST_LOOPS
        {
            return Ok(None);
        }
        let (dtype, module) = (a.tensor.dtype, PAIRS.of(a.tensor.dtype.name()));
        let packed = |x: &Operand, free: &[Label]| {
            if pairs.iter().all(|pair| !x.has(pair.labels[0])) {
                return Ok(x.clone());
            }
            let ends_summed = x.labels_where(|_| true).last().is_some_and(|label| roles.summed.contains(label));
            let groups = if ends_summed {
                [&roles.batch[..], free, &roles.summed]
            } else {
                [&roles.batch[..], &roles.summed, free]
            };
            let doubled = if std::ptr::eq(free, &roles.left[..]) { &roles.summed[..] } else { &[] };
            let (loops, labels, shape) = loops_of(x, &groups.concat(), &pairs, doubled);
            let tensor = self.dense(&shape, dtype, &row_major(shape.len()), false)?;
            let count = tensor.stored() as usize;
            self.gpu.launch(module, "pack", Grid::each(count), &[&count, &loops, &x.tensor.values, &tensor.values])?;
            Ok::<_, goalc_base::Error>(Operand { tensor, labels })
        };
        let (x, y) = (packed(a, &roles.left)?, packed(b, &roles.right)?);
        let left_over =
            |labels: &[Label]| Vec::from_iter(labels.iter().copied().filter(|&label| x.has(label) || y.has(label)));
        let [batch, left, right, summed] =
            [&roles.batch, &roles.left, &roles.right, &roles.summed].map(|labels| left_over(labels));
        let product = self.gemm(&x, &y, &Roles { batch, left, right, summed })?;

        let partner = |label: Label| pairs.iter().find(|pair| pair.labels[0] == label).map(|pair| pair.labels[1]);
        let labels =
            Vec::from_iter(product.labels.iter().flat_map(|&label| std::iter::once(label).chain(partner(label))));
        if labels.len() == product.labels.len() {
            return Ok(Some(product));
        }
        let shape = Vec::from_iter(labels.iter().map(|&label| if a.has(label) { a } else { b }.extent(label)));
        let whole = Operand { tensor: self.dense(&shape, dtype, &row_major(shape.len()), false)?, labels };
        let (loops, count) = (loops_of(&whole, &whole.labels, &pairs, &[]).0, whole.tensor.stored() as usize);
        self.gpu.launch(
            module,
            "unpack",
            Grid::each(count),
            &[&count, &loops, &product.tensor.values, &whole.tensor.values],
        )?;
        Ok(Some(whole))
    }
}
