//! The operations that move elements to computed positions: strided slices, reversal, padding, concatenation, gather
//! and scatter.
//!
//! Each becomes a product with a selection `(position[e] == n)`, which has at most one entry for each `e`. So sparse
//! operands stay sparse, and the planner orders it with the products around it.

use goalc_tensor::DType;
use goalc_tensor::kernel::Comparison;
use goalc_tensor::kernel::sweep::Reduction;

use super::expression::Expression::{self, Access, Number, Position};
use super::expression::{Axis, Subscript};
use super::refusal::Refusal;
use super::scope::Scope;
use super::types::Type;
use super::value::{Dimension, Value};
use super::writer::Writer;
use super::{Importer, list};
use crate::interop::mlir::syntax::{Operation, Rule, integers, tokens};

/// The positions `start`, `start + step` and so on.
#[derive(Clone, Copy)]
struct Steps {
    start: i64,
    step: i64,
}

impl Steps {
    const ALL: Self = Self { start: 0, step: 1 };

    fn along(self, axis: Option<Axis>) -> Expression {
        let offset = axis.map_or(Number(0.0), |axis| Number(self.step as f64).with('*', Position(axis)));
        Number(self.start as f64).with('+', offset)
    }

    fn is_all(self) -> bool {
        (self.start, self.step) == (0, 1)
    }
}

fn misfit() -> Refusal {
    "its dimensions do not fit its operands".to_owned()
}

/// A list of dimensions, which may be left out if it is empty.
fn dimensions(operation: Operation, key: &str) -> Result<Vec<usize>, Refusal> {
    operation.attribute(key).map_or(Ok(Vec::new()), |_| list(operation, &[key]))
}

fn place_in(list: &[usize], wanted: usize) -> Option<usize> {
    list.iter().position(|&own| own == wanted)
}

fn only(dimension: &Dimension) -> Option<Axis> {
    dimension.first().copied()
}

/// The start of a slice of some size, moved so that the slice lies within the extent.
fn clamped(start: Expression, extent: Option<u64>, size: Option<u64>) -> Result<Expression, Refusal> {
    let last = extent.zip(size).and_then(|(extent, size)| extent.checked_sub(size)).ok_or_else(misfit)?;
    Ok(match start {
        _ if last == 0 => Number(0.0),
        _ => start.extremum(Reduction::Max, Number(0.0)).extremum(Reduction::Min, Number(last as f64)),
    })
}

impl Writer {
    fn shape_of(&self, value: &Value) -> Vec<Option<u64>> {
        value.dimensions.iter().map(|axes| self.volume(axes)).collect()
    }

    /// One where `positions` is that along `axis`.
    fn selection(&mut self, positions: Expression, axis: Axis) -> Result<Expression, Refusal> {
        let own = positions.axes();
        Ok(self.define(positions.convert(DType::I64), &own)?.compare(Comparison::EQUAL, Position(axis)))
    }

    /// A value's elements at some positions, one for each of its dimensions, which are expressions over other axes.
    fn picked(&mut self, value: &Value, positions: Vec<Expression>) -> Result<Expression, Refusal> {
        let tensor = self.store(value)?;
        let (mut subscripts, mut factors, mut summed) = (Vec::new(), Number(1.0), Vec::new());
        for (position, extent) in positions.into_iter().zip(self.shape_of(value)) {
            let axis = match position {
                Position(axis) if self.extent(axis) == extent => axis,
                _ => {
                    summed.push(self.axis(extent));
                    factors = factors.with('*', self.selection(position, summed[summed.len() - 1])?);
                    summed[summed.len() - 1]
                }
            };
            subscripts.push(Subscript { axis: Some(axis), start: None });
        }
        let sum = self.sum(Access(tensor, subscripts).with('*', factors), &summed)?;
        self.result_of(sum, value.element)
    }

    /// The sum over `summed` of the terms that are sent to each point of some dimensions. A dimension without a
    /// position has its axis in the term.
    fn sent(
        &mut self,
        mut term: Expression,
        summed: &[Axis],
        positions: Vec<Option<Expression>>,
        dimensions: &[Dimension],
    ) -> Result<Expression, Refusal> {
        for (position, axes) in positions.into_iter().zip(dimensions) {
            let factor = match (position, only(axes)) {
                (None, _) => continue,
                (Some(position), None) => position.compare(Comparison::EQUAL, Number(0.0)),
                (Some(position), Some(axis)) => self.selection(position, axis)?.with('*', self.pattern(&[axis], "1")?),
            };
            term = term.with('*', factor);
        }
        self.sum(term, summed)
    }

    /// A value, and ones of its shape, placed at some steps along larger dimensions. Elsewhere both are zero.
    fn placed(&mut self, value: &Value, steps: &[Steps], dimensions: &[Dimension]) -> Result<[Expression; 2], Refusal> {
        if steps.len() != value.dimensions.len() || steps.len() != dimensions.len() {
            return Err(misfit());
        }
        let (mut axes, mut positions, mut summed, mut covered) = (Vec::new(), Vec::new(), Vec::new(), Number(1.0));
        for ((steps, extent), target) in steps.iter().zip(self.shape_of(value)).zip(dimensions) {
            let stays = steps.is_all() && extent == self.volume(target);
            let own = if stays { only(target) } else { (extent != Some(1)).then(|| self.axis(extent)) };
            let position = (!stays).then(|| steps.along(own));
            if !stays {
                let reached =
                    self.sent(Number(1.0), own.as_slice(), vec![position.clone()], std::slice::from_ref(target))?;
                covered = covered.with('*', reached);
                summed.extend(own);
            }
            axes.push(own);
            positions.push(position);
        }
        let term = Expression::access(self.store(value)?, axes);
        Ok([self.sent(term, &summed, positions, dimensions)?, covered])
    }
}

impl<'a> Importer<'a> {
    /// None if the operation is not one of these.
    pub(super) fn indexing(&mut self, operation: Operation<'a>, scope: &Scope) -> Result<Option<Value>, Refusal> {
        let (names, file) = (operation.operands(), self.file);
        let result = || Type::of_result(file, operation);
        Ok(Some(match (operation.name, &names[..]) {
            ("stablehlo.slice" | "tensor.extract_slice", [value]) => {
                self.slice(scope.get(value)?, &slice_steps(operation)?, &result()?.shape)?
            }
            ("stablehlo.dynamic_slice", [value, starts @ ..]) => {
                self.dynamic_slice(scope.get(value)?, &scope.all(starts)?, &result()?.shape)?
            }
            ("stablehlo.reverse", [value]) => {
                let (value, reversed) = (scope.get(value)?, list::<usize>(operation, &["dims", "dimensions"])?);
                let shape = self.writer.shape_of(value);
                let steps = |(dimension, extent): (usize, &Option<u64>)| match reversed.contains(&dimension) {
                    true => extent.map(|extent| Steps { start: extent as i64 - 1, step: -1 }).ok_or_else(misfit),
                    false => Ok(Steps::ALL),
                };
                self.slice(value, &shape.iter().enumerate().map(steps).collect::<Result<Vec<_>, _>>()?, &shape)?
            }
            ("stablehlo.pad", [value, padding]) => {
                self.pad(operation, scope.get(value)?, scope.get(padding)?, result()?)?
            }
            ("stablehlo.concatenate" | "tensor.concat", pieces) => {
                self.concatenate(operation, &scope.all(pieces)?, result()?)?
            }
            ("stablehlo.gather", [value, indices]) => {
                self.gather(operation, scope.get(value)?, scope.get(indices)?, result()?)?
            }
            ("stablehlo.scatter", [value, indices, updates]) => {
                self.scatter(operation, [scope.get(value)?, scope.get(indices)?, scope.get(updates)?])?
            }
            _ => return Ok(None),
        }))
    }

    fn slice(&mut self, value: &Value, steps: &[Steps], shape: &[Option<u64>]) -> Result<Value, Refusal> {
        if steps.iter().all(|steps| steps.step == 1 && steps.start >= 0) {
            return self.writer.slice(value, &Vec::from_iter(steps.iter().map(|steps| steps.start as u64)), shape);
        } else if steps.len() != value.dimensions.len() || steps.len() != shape.len() {
            return Err(misfit());
        }
        let dimensions = self.writer.dimensions(shape);
        let positions = steps.iter().zip(&dimensions).map(|(steps, axes)| steps.along(only(axes))).collect();
        Ok(Value { expression: self.writer.picked(value, positions)?, dimensions, element: value.element })
    }

    fn dynamic_slice(&mut self, value: &Value, starts: &[&Value], shape: &[Option<u64>]) -> Result<Value, Refusal> {
        let (dimensions, extents) = (self.writer.dimensions(shape), self.writer.shape_of(value));
        if starts.len() != shape.len() || extents.len() != shape.len() {
            return Err(misfit());
        }
        let position = |mode: usize| {
            let start = clamped(starts[mode].expression.clone(), extents[mode], shape[mode])?;
            Ok(start.with('+', Steps::ALL.along(only(&dimensions[mode]))))
        };
        let positions = (0..shape.len()).map(position).collect::<Result<_, Refusal>>()?;
        Ok(Value { expression: self.writer.picked(value, positions)?, dimensions, element: value.element })
    }

    fn pad(&mut self, operation: Operation, value: &Value, padding: &Value, result: Type) -> Result<Value, Refusal> {
        let low: Vec<i64> = list(operation, &["low", "edge_padding_low"])?;
        let interior: Vec<i64> = list(operation, &["interior", "interior_padding"])?;
        let steps = low.into_iter().zip(interior).map(|(start, gap)| Steps { start, step: gap.saturating_add(1) });
        let dimensions = self.writer.dimensions(&result.shape);
        let [inside, covered] = self.writer.placed(value, &Vec::from_iter(steps), &dimensions)?;
        let sum = inside.with('+', covered.opposite().with('*', padding.expression.clone()));
        Ok(Value { dimensions, expression: self.writer.result_of(sum, result.element)?, element: result.element })
    }

    fn concatenate(&mut self, operation: Operation, pieces: &[&Value], result: Type) -> Result<Value, Refusal> {
        let in_brackets = || integers(operation.rest).and_then(|numbers| numbers.first().copied());
        let given = list::<usize>(operation, &["dim", "dimension"]).ok().and_then(|numbers| numbers.first().copied());
        let along = given.or_else(in_brackets).filter(|&along| along < result.shape.len()).ok_or_else(misfit)?;
        let (dimensions, mut sum) = (self.writer.dimensions(&result.shape), Number(0.0));
        let mut steps = vec![Steps::ALL; dimensions.len()];
        for piece in pieces {
            let [placed, _] = self.writer.placed(piece, &steps, &dimensions)?;
            sum = self.writer.result_of(sum.with('+', placed), result.element)?;
            let extent = self
                .writer
                .known_extents(&piece.dimensions[along])?
                .iter()
                .map(|&extent| extent as f64)
                .product::<f64>();
            steps[along].start = steps[along].start.saturating_add(extent as i64);
        }
        Ok(Value { dimensions, expression: sum, element: result.element })
    }

    /// The components of the index vectors, over the axes of `batch`. Those are the indices' other dimensions.
    fn components(
        &mut self,
        operation: Operation,
        indices: &Value,
        batch: &[Option<Axis>],
        count: usize,
    ) -> Result<(Vec<Expression>, usize), Refusal> {
        let along = dimensions(operation, "index_vector_dim")?.first().copied().unwrap_or(0);
        let has_vector = along < indices.dimensions.len();
        if batch.len() + usize::from(has_vector) != indices.dimensions.len() || !indices.element.is_integer() {
            return Err(misfit());
        }
        let tensor = self.writer.store(indices)?;
        let component = |number: usize| {
            let mut subscripts = Vec::from_iter(batch.iter().map(|&axis| Subscript { axis, start: None }));
            if has_vector {
                subscripts.insert(along, Subscript { axis: None, start: Some(number as u64) });
            }
            Access(tensor, subscripts)
        };
        Ok(((0..count).map(component).collect(), along))
    }

    /// A slice that would reach outside the operand is moved inside it.
    fn gather(&mut self, operation: Operation, value: &Value, indices: &Value, result: Type) -> Result<Value, Refusal> {
        let keys = [
            "offset_dims",
            "collapsed_slice_dims",
            "start_index_map",
            "operand_batching_dims",
            "start_indices_batching_dims",
        ];
        let [offsets, collapsed, indexed, batched, batched_by] = keys.map(|key| dimensions(operation, key));
        let (offsets, collapsed, indexed, batched, batched_by) =
            (offsets?, collapsed?, indexed?, batched?, batched_by?);
        let (sizes, shape) = (list::<u64>(operation, &["slice_sizes"])?, self.writer.shape_of(value));
        let dimensions = self.writer.dimensions(&result.shape);
        let axes = |are_offsets: bool| {
            let own = dimensions.iter().enumerate().filter(|(place, _)| offsets.contains(place) == are_offsets);
            Vec::from_iter(own.map(|(_, axes)| only(axes)))
        };
        let (batch, mut within) = (axes(false), axes(true).into_iter());
        let (starts, along) = self.components(operation, indices, &batch, indexed.len())?;
        let mut positions = Vec::new();
        for (dimension, extent) in shape.into_iter().enumerate() {
            if let Some(pair) = place_in(&batched, dimension) {
                let own = batched_by.get(pair).and_then(|&own| batch.get(own - usize::from(own > along)));
                positions.push(Steps::ALL.along(*own.ok_or_else(misfit)?));
                continue;
            }
            let offset = if collapsed.contains(&dimension) { None } else { within.next().ok_or_else(misfit)? };
            let start = match place_in(&indexed, dimension) {
                None => Number(0.0),
                Some(number) => clamped(starts[number].clone(), extent, sizes.get(dimension).copied())?,
            };
            positions.push(start.with('+', Steps::ALL.along(offset)));
        }
        Ok(Value { expression: self.writer.picked(value, positions)?, dimensions, element: value.element })
    }

    /// An update that would lie outside the operand is left out.
    fn scatter(&mut self, operation: Operation<'a>, [value, indices, updates]: [&Value; 3]) -> Result<Value, Refusal> {
        if super::reduce::combiner(operation) != Some(Reduction::Sum) {
            return Err("only a scatter that adds is supported".into());
        }
        let keys = [
            "update_window_dims",
            "inserted_window_dims",
            "scatter_dims_to_operand_dims",
            "input_batching_dims",
            "scatter_indices_batching_dims",
        ];
        let [windows, inserted, indexed, batched, batched_by] = keys.map(|key| dimensions(operation, key));
        let (windows, inserted, indexed, batched, batched_by) = (windows?, inserted?, indexed?, batched?, batched_by?);
        let [shape, own_shape] = [value, updates].map(|value| self.writer.shape_of(value));
        let (mut dimensions, own) = (self.writer.dimensions(&shape), self.writer.dimensions(&own_shape));
        let axes = |are_windows: bool| {
            Vec::from_iter(
                (0..own.len()).filter(|place| windows.contains(place) == are_windows).map(|place| only(&own[place])),
            )
        };
        let (batch, mut within) = (axes(false), axes(true).into_iter());
        let (starts, along) = self.components(operation, indices, &batch, indexed.len())?;
        let (mut positions, mut summed) = (Vec::new(), own.concat());
        for (dimension, target) in dimensions.iter_mut().enumerate() {
            let axis = match place_in(&batched, dimension) {
                Some(pair) => *batched_by
                    .get(pair)
                    .and_then(|&own| batch.get(own - usize::from(own > along)))
                    .ok_or_else(misfit)?,
                None if inserted.contains(&dimension) => None,
                None => within.next().ok_or_else(misfit)?,
            };
            positions.push(match (place_in(&indexed, dimension), axis) {
                (Some(_), Some(_)) => return Err("its window extends along a dimension that it indexes".into()),
                (Some(number), None) => Some(starts[number].clone()),
                (None, Some(axis)) if self.writer.extent(axis) == shape[dimension] => {
                    summed.retain(|&own| own != axis);
                    *target = vec![axis];
                    None
                }
                (None, _) => Some(Steps::ALL.along(axis)),
            });
        }
        let term = Expression::access(self.writer.store(updates)?, own.iter().map(only));
        let sum = self.writer.sent(term, &summed, positions, &dimensions)?;
        let expression = self.writer.result_of(self.writer.wrapped(sum, value.element), value.element)?;
        self.add(operation, value, &Value { dimensions, expression, element: value.element })
    }
}

/// Where a slice starts in each dimension, and its stride.
fn slice_steps(operation: Operation) -> Result<Vec<Steps>, Refusal> {
    let zipped = |starts: Vec<i64>, strides: Vec<i64>| {
        starts.into_iter().zip(strides).map(|(start, step)| Steps { start, step }).collect()
    };
    if let Ok(starts) = list(operation, &["start_indices", "static_offsets"]) {
        return Ok(zipped(starts, list(operation, &["strides", "static_strides"])?));
    }
    let malformed = || "its ranges are malformed".to_owned();
    let lists = tokens(operation.rest, Rule::square);
    if let ("tensor.extract_slice", [starts, _, strides, ..]) = (operation.name, &lists[..]) {
        let numbers = |list| integers(std::slice::from_ref(list)).ok_or_else(malformed);
        return Ok(zipped(numbers(*starts)?, numbers(*strides)?));
    }
    let steps = |range: &str| match range
        .split(':')
        .map(|number| number.trim().parse())
        .collect::<Result<Vec<_>, _>>()
        .as_deref()
    {
        Ok(&[start, _]) => Ok(Steps { start, step: 1 }),
        Ok(&[start, _, step]) => Ok(Steps { start, step }),
        _ => Err(malformed()),
    };
    lists.first().map_or("", |ranges| ranges.text.trim_matches(['[', ']'])).split_terminator(',').map(steps).collect()
}
