//! A sweep on a GPU: finds the points to visit, where they lie in each operand, and the form of the result.
//!
//! Besides formulas, it does every product that has at most one sparse pattern, such as a matrix times dense columns,
//! SDDMM and MTTKRP. A result that keeps the pattern's modes shares its sparsity, with a dense block at each entry.

use std::cmp::Reverse;

use goalc_base::{Error, Result};

use super::axes::{Axis, merged};
use super::domain::Domain;
use super::kernels::Kernels;
use super::lists::{Indices, Mode};
use super::operand::Operand;
use super::pass::{Array, Found, Pass, Walk};
use super::source::is_sum_of_products;
use super::sparsity::Sorted;
use super::tensor::GpuTensor;
use crate::kernel::sweep::{Constant, Formula, Reduction, Sweep};
use crate::storage::forms::dense::{row_major, volume};
use crate::{DType, Label};

/// A result loses its zeros, and with them the sparsity that it shares, if fewer than this share of it is not zero.
const PRUNED_BELOW: f64 = 0.9;
/// More points than this could not be counted, nor visited in a lifetime.
const MOST_POINTS: f64 = 1e18;

/// Labels with their extents, the slowest first.
type Loops = Vec<(Label, u64)>;

/// An operand, and how a pass finds the blocks of its entries.
type Source = (Operand, Found);

/// All labels of some operands. Those of the largest come last, as they lie in its memory.
fn labels_by_layout(operands: &[Operand]) -> Loops {
    let mut by_size = Vec::from_iter(operands);
    by_size.sort_by_key(|operand| Reverse(operand.tensor.values.len()));
    let mut all = Loops::new();
    for operand in by_size {
        let new = operand.labels_where(|label| all.iter().all(|known| known.0 != label));
        all.splice(0..0, new.into_iter().map(|label| (label, operand.extent(label))));
    }
    all
}

/// The pass that fills `target`. Loops are kept if the target has their label.
fn pass_over<'a>(
    sweep: &'a Sweep,
    mut sources: Vec<Source>,
    target: Operand,
    (walk, block): (Walk, usize),
    modes: &[(Label, &Mode)],
    loops: &[(Label, u64)],
) -> Pass<'a> {
    let (kept, reduced): (Loops, Loops) = loops.iter().partition(|own| target.has(own.0));
    sources.push((target, Found::InOrder));
    let axis =
        |&(label, len): &(Label, u64)| Axis { len, strides: sources.iter().map(|own| own.0.stride(label)).collect() };
    let [kept, reduced] = [kept, reduced].map(|loops| merged(loops.iter().rev().map(axis)));
    let mut modes =
        Vec::from_iter(modes.iter().map(|(label, mode)| (mode.indices.clone(), axis(&(*label, mode.extent)))));
    if matches!(walk, Walk::Rows { .. }) {
        // A row's number says where its result lies.
        modes.iter_mut().for_each(|(_, axis)| axis.strides[sources.len() - 1] = 0);
    }
    modes.retain(|(_, axis)| axis.strides.iter().any(|&stride| stride != 0));
    let array = |(Operand { tensor, .. }, found): Source| Array {
        block: tensor.block(),
        values: tensor.values,
        dtype: tensor.dtype,
        found,
    };
    let mut arrays = Vec::from_iter(sources.into_iter().map(array));
    arrays.last_mut().expect("it has the target").block = block;
    Pass { sweep, arrays, walk, modes, kept, reduced }
}

impl Kernels {
    /// Runs a sweep on operands of any types. The result has the labels of `out`, in an order of its own.
    pub(super) fn sweep(&self, sweep: &Sweep, operands: &[Operand], out: &[Label]) -> Result<Operand> {
        let all = labels_by_layout(operands);
        let filled = |value: Constant| {
            let (labels, shape): (Vec<Label>, Vec<u64>) =
                all.iter().copied().filter(|own| out.contains(&own.0)).unzip();
            Ok(Operand { tensor: self.filled(&shape, sweep.dtype, value)?, labels })
        };
        if all.iter().any(|&(_, extent)| extent == 0) {
            return filled(if sweep.reduction == Reduction::Prod && sweep.conditions == 0 {
                Constant::ONE
            } else {
                sweep.otherwise
            });
        }
        let domain = self.domain(sweep, operands)?;
        if domain.as_ref().is_some_and(|domain| domain.sparsity.len == 0) {
            return filled(sweep.otherwise);
        }
        let result = self.sweep_over(domain.as_ref(), sweep, operands, out)?;
        let Some(domain) = domain.filter(|_| !result.tensor.is_dense()) else { return Ok(result) };
        if !sweep.otherwise.is_zero() {
            let around = self.filled(&result.tensor.shape, sweep.dtype, sweep.otherwise)?;
            let whole = self.packed(&around, &result.tensor.layout())?;
            return self.write_block(&whole, &result.tensor, None).map(|()| result.with(whole));
        }
        let is_other = |operand: &Operand| Domain::of(operand).is_some_and(|own| !own.is_same(&domain));
        let may_have_zeros =
            result.tensor.block() == 1 && (sweep.formula.makes_zeros() || operands.iter().any(is_other));
        match may_have_zeros && (self.nnz(&result.tensor)? as f64) < PRUNED_BELOW * result.tensor.stored() as f64 {
            true => Ok(result.with(self.significant(&result.tensor, 0.0)?)),
            false => Ok(result),
        }
    }

    /// The entries outside which no point takes part, or the formula is zero. `None` if all points must be visited.
    fn domain(&self, sweep: &Sweep, operands: &[Operand]) -> Result<Option<Domain>> {
        let patterns = Vec::from_iter(operands.iter().map(Domain::of));
        let sparse = Vec::from_iter(patterns.iter().flatten().cloned());
        let covering = |scalars: &[Option<Constant>]| {
            let vanishes = |is_zero: &dyn Fn(&Domain) -> bool| {
                sweep.formula.vanishes_at(sweep.dtype, &|position| match &patterns[position] {
                    Some(own) => is_zero(own).then_some(Constant::ZERO),
                    None => scalars.get(position).copied().flatten(),
                })
            };
            let needed = match sweep.conditions {
                0 => Vec::from_iter(sparse.iter().filter(|own| vanishes(&|other| own.is_same(other))).cloned()),
                count => Vec::from_iter(patterns[operands.len() - count..].iter().flatten().cloned()),
            };
            match needed.is_empty() {
                false => self.meeting(&needed).map(Some),
                true if sweep.conditions == 0 && vanishes(&|_| true) => self.union(&sparse).map(Some),
                true => Ok(None),
            }
        };
        if sparse.is_empty() {
            return Ok(None);
        }
        // Reading a scalar waits for the GPU, so that is tried last.
        let found = match covering(&[])? {
            None if sweep.conditions == 0 => {
                covering(&operands.iter().map(|own| self.scalar(&own.tensor)).collect::<Result<Vec<_>>>()?)?
            }
            found => found,
        };
        // An operand that is too large to copy is searched, for which the domain needs all of its labels.
        let widened = |domain: Domain, own: &Domain| {
            if domain.sparsity.len == 0 || own.is_worth_copying(&domain) {
                Ok(domain)
            } else {
                self.repeated(&domain, own)
            }
        };
        found.map(|domain| sparse.iter().try_fold(domain, widened)).transpose()
    }

    /// The value of a real tensor of order 0.
    fn scalar(&self, tensor: &GpuTensor) -> Result<Option<Constant>> {
        Ok(match tensor.dtype {
            _ if !tensor.shape.is_empty() || tensor.dtype.is_complex() => None,
            DType::I64 => Some(Constant::Integer(self.download(tensor)?.to_dense()?[0])),
            _ => Some(Constant::Float(self.download(tensor)?.to_dense::<f64>()?[0].to_bits())),
        })
    }

    /// Visits the entries of a domain, which must have some, or else all points.
    pub(super) fn sweep_over(
        &self,
        domain: Option<&Domain>,
        sweep: &Sweep,
        operands: &[Operand],
        out: &[Label],
    ) -> Result<Operand> {
        let (listed, entries) = domain.map_or((&[][..], 1), |domain| (&domain.labels, domain.sparsity.len));
        let outer = Vec::from_iter(out.iter().copied().filter(|label| listed.contains(label)));
        let rows = domain.filter(|_| outer.len() < listed.len()).map(|domain| {
            self.rows(&domain.sparsity, &Vec::from_iter(outer.iter().filter_map(|&label| domain.mode_of(label))))
        });
        let rows = rows.transpose()?;
        let unsorted = domain.map(|domain| Sorted { order: Indices::null(), modes: domain.sparsity.modes.clone() });
        let visited = domain.zip(rows.as_ref().map(|rows| &*rows.sorted).or(unsorted.as_ref()));
        let (operands, found): (Vec<Operand>, Vec<Found>) =
            operands.iter().map(|operand| self.source(operand, visited)).collect::<Result<_>>()?;

        let mut loops = labels_by_layout(&operands);
        loops.retain(|own| !listed.contains(&own.0));
        let points = entries as f64 * loops.iter().map(|own| own.1 as f64).product::<f64>();
        if points > MOST_POINTS {
            return Err(Error::too_large(format!("a step would visit {points:.1e} points")));
        }
        if is_sum_of_products(sweep) {
            self.context.count(points as u64 * (operands.len() as u64 - 1));
        }
        let (inner, block_shape): (Vec<Label>, Vec<u64>) =
            loops.iter().copied().filter(|own| out.contains(&own.0)).unzip();
        let modes = Vec::from_iter(
            visited.iter().flat_map(|(domain, sorted)| domain.labels.iter().copied().zip(&sorted.modes)),
        );
        let extent = |label: &Label| modes.iter().find(|own| own.0 == *label).map_or(1, |own| own.1.extent);
        let (sparsity, outer, walk) = match (domain, &rows) {
            (Some(domain), None) => (Some(&domain.sparsity), listed.to_vec(), Walk::Entries(entries)),
            (_, Some(rows)) => {
                let others =
                    listed.iter().filter(|label| !outer.contains(label)).map(extent).fold(1, u64::saturating_mul);
                let full_len = if sweep.conditions == 0 { others } else { 0 };
                (rows.heads.as_ref(), outer, Walk::Rows { spans: rows.spans.clone(), full_len })
            }
            (None, None) => (None, outer, Walk::Points),
        };
        let tensor = match sparsity {
            Some(sparsity) => self.blocks(sparsity, &block_shape, sweep.dtype)?,
            None => {
                let shape = Vec::from_iter(outer.iter().map(extent).chain(block_shape.iter().copied()));
                self.dense(&shape, sweep.dtype, &row_major(shape.len()), false)?
            }
        };
        let result = Operand { tensor, labels: [outer, inner].concat() };
        let (sources, block) = (operands.into_iter().zip(found).collect(), volume(&block_shape) as usize);
        self.run(pass_over(sweep, sources, result.clone(), (walk, block), &modes, &loops))?;
        Ok(result)
    }

    /// An operand in the form in which it is read at some entries, which are visited in some order.
    fn source(&self, operand: &Operand, visited: Option<(&Domain, &Sorted)>) -> Result<Source> {
        let Some((domain, sorted)) = visited else { return Ok((self.dense_operand(operand)?, Found::Dense)) };
        Ok(match Domain::of(operand) {
            Some(own) if own.is_same(domain) => match (sorted.order.is_empty(), operand.tensor.block()) {
                (true, _) => (operand.clone(), Found::InOrder),
                (_, 1) => (
                    operand.with(
                        operand
                            .tensor
                            .with_values(operand.tensor.dtype, self.values_in(&operand.tensor, &sorted.order)?),
                    ),
                    Found::InOrder,
                ),
                _ => (operand.clone(), Found::Permuted(sorted.order.clone())),
            },
            Some(own) if domain.covers(&own) && !own.is_worth_copying(domain) => {
                let wanted = own.labels.iter().filter_map(|&label| Some(&sorted.modes[domain.mode_of(label)?]));
                (
                    operand.clone(),
                    Found::Searched(self.search(domain.sparsity.len, &Vec::from_iter(wanted), &own.sparsity)?),
                )
            }
            _ => (self.arranged_for(domain, &self.dense_operand(operand)?)?, Found::Dense),
        })
    }

    /// A dense operand, transposed so that the elements which one entry reads are contiguous, if it is read often enough
    /// to repay the copy.
    fn arranged_for(&self, domain: &Domain, operand: &Operand) -> Result<Operand> {
        let by_layout = operand.labels_where(|label| operand.stride(label) > 0);
        let (shared, own): (Vec<Label>, Vec<Label>) = by_layout.iter().partition(|label| domain.labels.contains(label));
        let (points, elements) = (volume(&operand.extents(&own)), operand.tensor.stored() as f64);
        let lies_across =
            by_layout.len() == operand.labels.len() && by_layout.last().is_some_and(|label| shared.contains(label));
        let is_worth_it = lies_across && points >= 4.0 && domain.sparsity.len as f64 * points >= 2.0 * elements;
        if is_worth_it && self.has_room_for(elements, operand.tensor.dtype)? {
            return Ok(operand.with(self.packed(&operand.tensor, &operand.modes(&[shared, own].concat()))?));
        }
        Ok(operand.clone())
    }

    /// Writes the stored values of a block into a dense tensor of its shape. With a `formula`, it writes that of the
    /// tensor's own value and the block's.
    pub(super) fn write_block(&self, whole: &GpuTensor, block: &GpuTensor, formula: Option<Formula>) -> Result<()> {
        if block.stored() == 0 {
            return Ok(());
        }
        let (whole, block) = (Operand::numbered(whole), Operand::numbered(block));
        let domain = Domain::of(&block);
        let modes = Vec::from_iter(domain.iter().flat_map(|own| own.labels.iter().copied().zip(&own.sparsity.modes)));
        let mut loops = labels_by_layout(std::slice::from_ref(&whole));
        loops.retain(|own| modes.iter().all(|mode| mode.0 != own.0));
        let (walk, found) = domain
            .as_ref()
            .map_or((Walk::Points, Found::Dense), |own| (Walk::Entries(own.sparsity.len), Found::InOrder));
        let sources = formula.iter().map(|_| (whole.clone(), Found::Dense)).chain([(block.clone(), found)]).collect();
        let sweep = Sweep::of(formula.unwrap_or_else(Formula::identity), whole.tensor.dtype);
        self.run(pass_over(&sweep, sources, whole, (walk, 0), &modes, &loops))
    }

    /// Computes the elements of a packed dense result again that are NaN.
    pub(super) fn repair(&self, result: &Operand, sweep: &Sweep, operands: &[Operand]) -> Result<()> {
        let mut loops = labels_by_layout(operands);
        loops.retain(|own| !result.has(own.0));
        loops.extend(labels_by_layout(std::slice::from_ref(result)));
        let sources = operands.iter().map(|operand| (operand.clone(), Found::Dense)).collect();
        self.run(pass_over(sweep, sources, result.clone(), (Walk::Repair, 0), &[], &loops))
    }
}
