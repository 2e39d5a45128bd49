//! Operations on distributed tensors that take them element by element.

use goalc_base::Result;
use goalc_tensor::kernel::{Comparison, Support};
use goalc_tensor::storage::element::{Scalar, with_type};
use goalc_tensor::storage::forms::dense::volume;
use goalc_tensor::storage::tensor::{DENSE_FROM, SPARSE_BELOW};
use goalc_tensor::symmetry::infer;
use goalc_tensor::{Context, DType, Form, Function, Label, Tensor};

use super::block::Block;
use super::blocks::product::{Local, Operation};
use super::blocks::survey::{Kind, Task};
use super::layout::{Layout, Window, extents, origin};
use super::ranks::Ranks;
use super::value::{self, Distributed, Size};

type Map<'a> = &'a dyn Fn(&Context, &Tensor) -> Result<Tensor>;

impl Ranks {
    /// Maps each block into a tensor that lies alike. The map must leave zeros zero, and keep the result's symmetry.
    fn map_into(&mut self, result: Distributed, value: &Distributed, map: Map) -> Result<Distributed> {
        self.foresee_passes(value, 1);
        self.fill(result, None, |cx| value.blocks.iter().map(|block| Ok(block.with(map(cx, &block.tensor)?))).collect())
    }

    pub(super) fn ones(&self, shape: &[u64], dtype: DType) -> Distributed {
        self.everywhere(with_type!(dtype, T => Tensor::filled(shape, T::ONE)))
    }

    /// Combines tensors of one shape, where they lie if they lie alike.
    fn zip(&mut self, values: &[&Distributed], dtype: DType, is_dense: bool, local: Local) -> Result<Distributed> {
        let values = values.iter().map(|value| self.untiled(value)).collect::<Result<Vec<_>>>()?;
        let labels = Vec::from_iter(0..values[0].shape.len() as Label);
        let operands = Vec::from_iter(values.iter().map(|value| (value, &labels[..])));
        let task = Task { kind: Kind::Elementwise, operands: &operands, out: &labels, unwanted: &[] };
        self.operate(&Operation { task, dtype, least: 0.0, is_dense, local })
    }

    /// The same tensor as an array. A list is cut into windows that are equally large.
    pub(super) fn densified(&mut self, value: &Distributed) -> Result<Distributed> {
        let value = self.untiled(value)?;
        if value.is_dense() {
            return Ok(value);
        }
        let is_full =
            value.facts.census.get().is_some_and(|census| census.dense as f64 >= DENSE_FROM * volume(&value.shape));
        match value.layout.clone().filter(|layout| is_full && layout.cuts_windows()) {
            Some(layout) => {
                self.fill(Distributed::array(&value.shape, value.dtype, layout), None, |_| Ok(value.blocks.clone()))
            }
            None => self.zip(&[&self.ones(&value.shape, value.dtype), &value], value.dtype, true, &|_, pair| {
                Ok(pair[1].clone())
            }),
        }
    }

    /// As [`Tensor::cast`].
    pub fn cast(&mut self, value: &Distributed, dtype: DType) -> Result<Distributed> {
        if value.dtype == dtype {
            return Ok(value.clone());
        }
        let symmetry = |own: &goalc_tensor::Symmetry| own.for_type(dtype);
        self.call(|ranks| ranks.map(value, dtype, &symmetry, &|_, tensor| tensor.cast(dtype)))
    }

    /// Maps each block. The map must leave zeros zero, and the result has the given `symmetry`.
    fn map(
        &mut self,
        value: &Distributed,
        dtype: DType,
        symmetry: &dyn Fn(&goalc_tensor::Symmetry) -> goalc_tensor::Symmetry,
        map: Map,
    ) -> Result<Distributed> {
        let Some(tiles) = value.tiles() else { return self.map_into(value.like(dtype), value, map) };
        match symmetry(&tiles.map.symmetry) {
            kept if kept.size() == tiles.map.symmetry.size() => {
                self.map_into(tiles.with_symmetry(kept).tensor(dtype), value, map)
            }
            _ => self.untiled(value).and_then(|plain| self.map_into(plain.like(dtype), &plain, map)),
        }
    }

    pub(crate) fn scale(&mut self, value: &Distributed, factor: f64) -> Result<Distributed> {
        let dtype = Context::new().scale(&Tensor::zeros(&[], value.dtype), factor)?.dtype();
        if factor == 1.0 {
            Ok(value.clone())
        } else {
            self.map(value, dtype, &Clone::clone, &|cx, tensor| cx.scale(tensor, factor))
        }
    }

    /// Without the entries below `least`.
    pub(crate) fn prune(&mut self, value: &Distributed, least: f64) -> Result<Distributed> {
        if least <= 0.0 {
            return Ok(value.clone());
        }
        let result = if value.is_dense() { value.like(value.dtype).into_list() } else { value.like(value.dtype) };
        self.map_into(result, value, &|cx, tensor| cx.clone().drop_below(least).prune(tensor))
    }

    pub(crate) fn apply(&mut self, function: Function, value: &Distributed, support: Support) -> Result<Distributed> {
        let (dtype, symmetry) = (function.result_type(value.dtype), |own: &_| infer::function(function, own));
        match support {
            _ if function.keeps_zero() => self.map(value, dtype, &symmetry, &|cx, tensor| cx.apply(function, tensor)),
            Support::Everywhere => {
                let array = self.densified(value)?;
                self.map_into(array.like(dtype), &array, &|cx, tensor| cx.apply(function, tensor))
            }
            Support::Nonzeros => {
                let plain = self.untiled(value)?;
                self.map_into(plain.like(dtype), &plain, &|cx, tensor| cx.apply_to_nonzeros(function, tensor))
            }
        }
    }

    /// As [`Tensor::map_values`].
    pub fn map_values(
        &mut self,
        value: &Distributed,
        map: &(dyn Fn(&Tensor) -> Result<Tensor> + Sync),
    ) -> Result<Distributed> {
        self.call(|ranks| {
            let zero = ranks.control.agree(Tensor::image_of_zero(value.dtype, map))?;
            let value = if zero.nnz() == 0 { ranks.untiled(value) } else { ranks.densified(value) }?;
            ranks.map_into(value.like(zero.dtype()), &value, &|_, tensor| tensor.map_values(map))
        })
    }

    pub(crate) fn sum(&mut self, terms: &[Distributed]) -> Result<Distributed> {
        let (shape, dtype) =
            (&terms[0].shape, terms.iter().fold(terms[0].dtype, |dtype, term| dtype.promote(term.dtype)));
        let filled = terms.iter().filter(|term| term.size().stored > 0);
        let terms = filled.map(|term| self.cast(term, dtype)).collect::<Result<Vec<_>>>()?;
        let labels = Vec::from_iter(0..shape.len() as Label);
        match &terms[..] {
            [] => Ok(Distributed::zeros(shape, dtype)),
            [only] => Ok(only.clone()),
            _ => {
                let labelled = Vec::from_iter(terms.iter().map(|term| (term, &labels[..])));
                if let Some(sum) = self.combine_tiles(Some(&vec![1.0; terms.len()]), &labelled, &labels, shape)? {
                    return Ok(sum);
                }
                let plain = terms.iter().map(|term| self.untiled(term)).collect::<Result<Vec<_>>>()?;
                self.zip(&Vec::from_iter(&plain), dtype, plain.iter().any(Distributed::is_dense), &|cx, tensors| {
                    cx.sum(tensors)
                })
            }
        }
    }

    pub(crate) fn divide(&mut self, a: &Distributed, b: &Distributed) -> Result<Distributed> {
        let (a, dtype) = (self.untiled(a)?, a.dtype.promote(b.dtype).inexact());
        self.zip(&[&a, b], dtype, a.is_dense(), &|cx, tensors| cx.divide(&tensors[0], &tensors[1]))
    }

    pub(crate) fn compare(
        &mut self,
        comparison: Comparison,
        left: &Distributed,
        right: &Distributed,
        support: Support,
    ) -> Result<Distributed> {
        let (left, right) = (self.untiled(left)?, self.untiled(right)?);
        // A result that is evaluated everywhere is divided as its dense operand is.
        if support == Support::Everywhere && !left.is_dense() && right.is_dense() {
            return self.compare(comparison.swapped(), &right, &left, support);
        }
        let is_dense = left.is_dense() || support == Support::Everywhere;
        self.zip(&[&left, &right], left.dtype, is_dense, &|cx, tensors| {
            cx.compare(comparison, &tensors[0], &tensors[1], support)
        })
    }

    /// An array or a list, as [`Tensor::compact`] would choose for the whole. Unless it `counts_zeros`, which takes a
    /// round, an array stays one.
    pub(crate) fn compact(&mut self, value: &Distributed, counts_zeros: bool) -> Result<Distributed> {
        let elements = volume(&value.shape);
        let is_full = |value: &Distributed| elements > 0.0 && value.size().stored as f64 >= DENSE_FROM * elements;
        match value.kind {
            value::Kind::Array if counts_zeros => {
                let nonzeros = self.nnz(value)? as f64;
                if nonzeros >= SPARSE_BELOW * elements {
                    return Ok(value.clone());
                }
                let list = Distributed::list(&value.shape, value.dtype, value.layout.clone(), nonzeros, self.size());
                self.map_into(list, value, &|_, tensor| tensor.clone().into_form(Form::Coordinates))
            }
            value::Kind::List if is_full(value) => {
                self.inspect([value])?;
                if is_full(value) { self.densified(value) } else { Ok(value.clone()) }
            }
            _ => Ok(value.clone()),
        }
    }

    /// Dense zeros, spread evenly along one mode, or several if none is long enough.
    pub(crate) fn dense_zeros(&mut self, shape: &[u64], dtype: DType) -> Result<Distributed> {
        let layout = self.even_layout(&self.ones(shape, dtype))?;
        let window = layout.window(self.rank(), shape);
        self.fill(Distributed::array(shape, dtype, layout), None, |cx| {
            let zeros = |own: &Window| cx.on_own_device(&Tensor::zeros(&extents(own), dtype));
            window.iter().map(|own| Ok(Block { origin: origin(own), tensor: zeros(own)? })).collect()
        })
    }

    /// A tensor of which every rank has the whole, and which is not tiled.
    pub(crate) fn everywhere(&self, tensor: Tensor) -> Distributed {
        let (layout, size) =
            (Layout::new().replicated(self.size()), Size { stored: tensor.stored(), most_bytes: tensor.bytes() });
        let kind = if tensor.is_dense() { value::Kind::Array } else { value::Kind::List };
        let mut value = Distributed::new(tensor.shape(), tensor.dtype(), Some(layout), kind, size);
        if value.is_list() {
            value.facts.census.get_or_init(|| value::Census { size, dense: 0, most_stored: size.stored });
        }
        value.blocks.extend((size.stored > 0 && !self.is_forecast()).then(|| Block::whole(tensor)));
        value
    }
}
