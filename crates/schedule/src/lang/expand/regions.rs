//! Expressions on regions: subscripts, `part`, and the functions that rearrange axes. Lists take subscripts too.

use std::mem;
use std::ops::Range;

use goalc_base::Result;

use super::expander::Expander;
use super::value::{List, Uneven, Value};
use crate::ir::{self, MAX_ELEMENTS, Region, View, out_of_bounds};
use crate::lang::syntax::ast::*;

/// Steps that making a region with axes takes, apart from its lists.
const STEPS_PER_VIEW: u64 = 8;

impl Expander<'_> {
    pub fn region(&mut self, expr: &Expr) -> Result<Region> {
        let value = self.eval(expr)?;
        self.region_of(&value, expr.span)
    }

    pub fn region_of(&mut self, value: &Value, span: Span) -> Result<Region> {
        match value {
            Value::Region(region) => Ok(*region),
            Value::View(view) => {
                self.spend_steps(STEPS_PER_VIEW + view.listed_offsets(), span)?;
                view.region(&mut self.schedule.layouts).map_err(|error| self.error(span, error.message()))
            }
            other => Err(self.mismatch(span, "a region of a buffer", other)),
        }
    }

    pub fn view_of(&self, value: &Value, span: Span) -> Result<View> {
        match value {
            Value::Region(region) => Ok(View::of_contiguous(*region)),
            Value::View(view) => Ok(View::clone(view)),
            other => Err(self.mismatch(span, "a region of a buffer", other)),
        }
    }

    /// The value of a view that a statement has made, or its error at that statement.
    pub fn made(&mut self, view: Result<View>, span: Span) -> Result<Value> {
        let view = view.map_err(|error| self.error(span, error.message()))?;
        self.spend_steps(STEPS_PER_VIEW + view.listed_offsets().min(view.len()) / 8, span)?;
        Ok(view.into())
    }

    pub fn extents(&mut self, extents: &[Expr]) -> Result<Vec<u64>> {
        extents.iter().map(|extent| self.bounded(extent, MAX_ELEMENTS, "a length")).collect()
    }

    /// All of a buffer whose shape depends on the rank: the current one's, or in `ensure` the owner's.
    pub fn uneven_buffer(&mut self, uneven: &Uneven, span: Span) -> Result<Value> {
        if uneven.extents.len() == 1 && self.owner.is_none() {
            return Ok(Value::Region(uneven.buffer.region(0..self.current().length(uneven.buffer))));
        }
        // Only the main file declares such buffers, and its functions see only what stands above them.
        let variables = self.module.variables.len();
        let hidden = mem::replace(&mut self.module.hidden, uneven.visible..variables);
        let (rank, owner) = (self.module.rank, self.owner);
        self.module.rank = owner.or(rank);
        let shape = self.nested(span, |this| this.extents(&uneven.extents));
        (self.module.rank, self.module.hidden) = (rank, hidden);
        self.made(View::new(uneven.buffer, &shape?), span)
    }

    /// The number of elements of a region or a list.
    pub fn length_of(&self, value: &Value, span: Span) -> Result<u64> {
        match value {
            Value::Region(region) => Ok(region.len()),
            Value::View(view) => Ok(view.len()),
            Value::List(list) => Ok(list.len() as u64),
            other => Err(self.mismatch(span, "a region or a list", other)),
        }
    }

    /// `whole[SUBSCRIPTS]`
    pub fn index(&mut self, whole: &Expr, subscripts: &[Subscript], span: Span) -> Result<Value> {
        let value = self.eval(whole)?;
        let length = self.length_of(&value, whole.span)?;
        let relative = subscripts.first().map_or(Ok(None), |first| self.relative_subscript(&value, first, span))?;
        let (value, mut relative) = relative.map_or((value, None), |(alias, subscript)| (alias, Some(subscript)));
        if let (Value::Region(_) | Value::List(_), [only]) = (&value, subscripts) {
            let subscript = relative.map_or_else(|| self.subscript(only, length, None, span), Ok)?;
            subscript.check(length, None).map_err(|cause| self.error(span, cause))?;
            return match (value, subscript) {
                (Value::List(list), ir::Subscript::At(position)) => Ok(Value::Integer(list.get(position as usize))),
                (value, ir::Subscript::At(position)) => self.slice(&value, position..position + 1, span),
                (value, ir::Subscript::Range(range, 1)) => self.slice(&value, range, span),
                (Value::List(list), ir::Subscript::Range(range, step)) => {
                    self.pick(&list, range.step_by(step as usize), span)
                }
                (Value::List(list), ir::Subscript::List(positions)) => self.pick(&list, positions.into_iter(), span),
                (value, subscript) => self.made(self.view_of(&value, span)?.select(&[subscript]), span),
            };
        } else if let Value::List(_) = value {
            return Err(self.error(span, format!("{} subscripts are given, but a list has one axis", subscripts.len())));
        }
        let view = self.view_of(&value, span)?;
        let shape = view.shape();
        let evaluate = |(axis, subscript)| {
            let extent = shape.get(axis).copied().unwrap_or(0);
            relative
                .take()
                .map_or_else(|| self.subscript(subscript, extent, (shape.len() > 1).then_some(axis), span), Ok)
        };
        let subscripts = subscripts.iter().enumerate().map(evaluate).collect::<Result<Vec<_>>>()?;
        self.made(view.select(&subscripts), span)
    }

    fn pick(&mut self, list: &List, positions: impl Iterator<Item = u64>, span: Span) -> Result<Value> {
        self.spend_steps(positions.size_hint().0 as u64, span)?;
        Ok(Value::List(positions.map(|position| list.get(position as usize)).collect()))
    }

    /// Only negative positions are refused here.
    fn subscript(
        &mut self,
        subscript: &Subscript,
        extent: u64,
        axis: Option<usize>,
        span: Span,
    ) -> Result<ir::Subscript> {
        let position = |this: &Self, position: i64| {
            u64::try_from(position)
                .map_err(|_| this.error(span, out_of_bounds(&position.to_string(), false, extent, axis)))
        };
        match subscript {
            Subscript::Value(expr) => match self.eval(expr)? {
                Value::Integer(at) => position(self, at).map(ir::Subscript::At),
                Value::List(list) => {
                    self.spend_steps(list.len() as u64, span)?;
                    list.iter().map(|at| position(self, at)).collect::<Result<_>>().map(ir::Subscript::List)
                }
                other => Err(self.mismatch(expr.span, "an integer or a list", &other)),
            },
            Subscript::Range { start, end, step } => {
                let start = start.as_ref().map_or(Ok(0), |start| self.integer(start))?;
                let end = end.as_ref().map_or(Ok(extent as i64), |end| self.integer(end))?;
                let step = match step {
                    None => 1,
                    Some(expr) => match self.integer(expr)? {
                        step @ 1.. => step as u64,
                        step => {
                            return Err(self.error(expr.span, format!("a step must be at least 1, but this is {step}")));
                        }
                    },
                };
                match start {
                    _ if start >= end => Ok(ir::Subscript::Range(0..0, 1)),
                    ..0 if start + 1 < end => {
                        Err(self.error(span, out_of_bounds(&format!("{start}..{end}"), true, extent, axis)))
                    }
                    _ => Ok(ir::Subscript::Range(position(self, start)?..end as u64, step)),
                }
            }
        }
    }

    /// Some elements, in row-major order, of a region or a list that has them.
    fn slice(&mut self, whole: &Value, within: Range<u64>, span: Span) -> Result<Value> {
        match whole {
            Value::Region(region) => Ok(Value::Region(region.slice(within))),
            Value::List(list) => Ok(Value::List(list.slice(within.start as usize..within.end as usize))),
            other => {
                let view = self.view_of(other, span)?;
                self.made(
                    view.reshape(&[view.len()]).and_then(|flat| flat.select(&[ir::Subscript::Range(within, 1)])),
                    span,
                )
            }
        }
    }

    /// `whole.part(index, count)`
    pub fn part(&mut self, [whole, index, count]: &[Expr; 3], span: Span) -> Result<Value> {
        let value = self.eval(whole)?;
        let length = self.length_of(&value, whole.span)?;
        let ((value, index), count) = match (self.eval(index)?, self.integer(count)?) {
            (Value::Integer(index), count) => ((value, index), count),
            (Value::Relative(index), count) => (self.relative_part(&value, index, count, span)?, count),
            (other, _) => return Err(self.mismatch(index.span, "an integer", &other)),
        };
        if !(0..count).contains(&index) {
            return Err(self.error(span, format!("there is no part {index} of {count}")));
        }
        let part_of = |length: u64| {
            let edge = |index: i64| (i128::from(index) * i128::from(length) / i128::from(count)) as u64;
            edge(index)..edge(index + 1)
        };
        match &value {
            Value::View(view) if view.shape()[0].is_multiple_of(count as u64) => {
                self.made(view.select(&[ir::Subscript::Range(part_of(view.shape()[0]), 1)]), span)
            }
            _ => self.slice(&value, part_of(length), span),
        }
    }

    /// A call of a built-in function on the axes of a region, if `name` is one and these are its arguments.
    pub fn rearrange(&mut self, name: &str, arguments: &[Expr], span: Span) -> Result<Option<Value>> {
        let fits =
            matches!((name, arguments.len()), ("flat" | "shape", 1) | ("permute" | "reshape", 2..) | ("strided", 4));
        if !fits {
            return Ok(None);
        }
        let value = self.eval(&arguments[0])?;
        let view = self.view_of(&value, arguments[0].span)?;
        let result = match name {
            "shape" => return Ok(Some(Value::List(view.shape().into_iter().map(|extent| extent as i64).collect()))),
            "flat" => view.reshape(&[view.len()]),
            "reshape" => view.reshape(&self.naturals(&arguments[1..])?),
            "permute" => {
                view.permute(&Vec::from_iter(self.naturals(&arguments[1..])?.into_iter().map(|axis| axis as usize)))
            }
            _ => {
                let start = self.bounded(&arguments[1], MAX_ELEMENTS, "a position")?;
                view.strided(start, &self.naturals(&arguments[2..3])?, &self.naturals(&arguments[3..])?)
            }
        };
        self.made(result, span).map(Some)
    }

    /// Integers, or lists of them, none of which is negative.
    fn naturals(&mut self, arguments: &[Expr]) -> Result<Vec<u64>> {
        let mut naturals = Vec::new();
        for argument in arguments {
            let list = match self.eval(argument)? {
                Value::Integer(only) => List::from_iter([only]),
                Value::List(list) => list,
                other => return Err(self.mismatch(argument.span, "an integer or a list", &other)),
            };
            for item in list.iter() {
                naturals
                    .push(u64::try_from(item).map_err(|_| self.error(argument.span, format!("{item} is negative")))?);
                if naturals.len() > ir::MAX_AXES {
                    return Err(self.error(argument.span, format!("a region may have {} axes", ir::MAX_AXES)));
                }
            }
        }
        Ok(naturals)
    }
}
