//! The statements that stand at the top of a file.

use std::hash::Hash;
use std::rc::Rc;
use std::sync::Arc;

use goalc_base::{Error, Result};

use super::expander::Expander;
use super::relative::without_alias;
use super::value::{Uneven, Value};
use crate::ir::{
    BufferId, Claim, Collective, ElementType, Layout, MAX_AXES, MAX_BUFFERS, MAX_ELEMENTS, ReduceOp, Role, Slot, View,
};
use crate::lang::instance::Parameter;
use crate::lang::syntax::ast::*;

impl Expander<'_> {
    pub fn declare(&mut self, declaration: &Declaration, span: Span) -> Result<()> {
        let is_callee = self.module.members.is_some();
        match declaration {
            Declaration::NumRanks(count) => {
                let fixed = self.integer(count)?;
                match self.module.size.map(|size| size as usize).or(self.instance.ranks) {
                    Some(size) if size as i64 != fixed => {
                        Err(self.error(span, format!("this schedule is for {fixed} ranks, but there are {size}")))
                    }
                    _ if self.module.size.is_some() => Ok(()),
                    _ => self.set_size(fixed).map(drop).map_err(|cause| self.error(count.span, cause)),
                }
            }
            Declaration::Param { is_local, name, default } => {
                let value = self.parameter(name, default)?;
                if !is_local && !is_callee {
                    value.hash(&mut self.recipe);
                }
                self.bind_new(name, value)
            }
            Declaration::Buffer { role, name, element, extents } => {
                let element = match (self.variable(&element.text), ElementType::from_name(&element.text)) {
                    (Some(&Value::Type(element)), _) | (_, Some(element)) => element,
                    _ => {
                        let types = "u8, i32, i64, u32, u64, f16, bf16, f32, f64, c64 and c128";
                        return Err(
                            self.error(element.span, format!("`{}` is not a type; they are {types}", element.text))
                        );
                    }
                };
                let value = match is_callee {
                    true => self.passed_buffer(*role, name, element, extents)?,
                    false => self.buffer(*role, name, element, extents)?,
                };
                self.bind_new(name, value)
            }
            Declaration::Claim { .. } if is_callee => Ok(()),
            Declaration::Claim { .. } if self.schedule.claim.is_some() => {
                Err(self.error(span, "a schedule makes one claim"))
            }
            Declaration::Claim { collective, arguments } => {
                self.schedule.claim = Some(self.claim(collective, arguments, span)?);
                Ok(())
            }
            Declaration::Function(function) => self.define(function, None),
            Declaration::Import(path) => self.import(path),
        }
    }

    fn bind_new(&mut self, name: &Name, value: Value) -> Result<()> {
        self.spend_steps(self.module.variables.len() as u64 / 8, name.span)?;
        match self.variable(&name.text) {
            Some(_) => Err(self.error(name.span, format!("`{}` is declared twice", name.text))),
            None => self.bind(name, value),
        }
    }

    fn take_argument(&mut self, name: &Name) -> Option<Value> {
        let position = self.module.arguments.iter().position(|argument| argument.0 == name.text)?;
        Some(self.module.arguments.remove(position).1)
    }

    fn parameter(&mut self, name: &Name, default: &Expr) -> Result<Value> {
        let is_passed = self.module.arguments.iter().any(|argument| argument.0 == name.text);
        let default = match &default.kind {
            // Only its kind matters then, and building it for every rank would take quadratic time.
            ExprKind::Generate(_) if is_passed => Value::List(std::iter::empty().collect()),
            ExprKind::Name(word) if self.look_up(word, default.span).is_err() && !word.starts_with("num_") => {
                Value::Op(ReduceOp::named(word))
            }
            _ => self.eval(default)?,
        };
        let kind = match default {
            Value::Op(_) => "a reduction".to_owned(),
            Value::Region(_) | Value::View(_) => return Err(self.error(name.span, "a parameter cannot be a region")),
            _ => default.describe(),
        };
        if self.module.members.is_some() {
            return match self.take_argument(name) {
                Some(Value::Integer(given)) if matches!(default, Value::Real(_)) => {
                    Ok(Value::Real((given as f64).to_bits()))
                }
                Some(given) if std::mem::discriminant(&given) != std::mem::discriminant(&default) => Err(self
                    .error(name.span, format!("`{}` is {kind}, but the call passes {}", name.text, given.describe()))),
                given => Ok(given.unwrap_or(default)),
            };
        }
        self.parameters.push(name.text.clone());
        let Some(given) = self.instance.definitions.iter().find(|given| given.name == name.text) else {
            return Ok(default);
        };
        let value = match (&default, &given.value) {
            (Value::Integer(_), &Parameter::Integer(value)) => Some(Value::Integer(value)),
            (Value::Real(_), &Parameter::Integer(value)) => Some(Value::Real((value as f64).to_bits())),
            (Value::Real(_), &Parameter::Real(value)) => value.is_finite().then(|| Value::Real(value.to_bits())),
            (Value::List(_), &Parameter::Integer(value)) => Some(Value::List([value].into_iter().collect())),
            (Value::List(_), Parameter::List(items)) => Some(Value::List(items.iter().copied().collect())),
            (Value::Type(_), Parameter::Name(word)) => ElementType::from_name(word).map(Value::Type),
            (Value::Op(_), Parameter::Name(word)) => Some(Value::Op(ReduceOp::named(word))),
            _ => None,
        };
        value.ok_or_else(|| {
            Error::usage(format!("the value given for `{}` is not {kind}", name.text))
                .with(|d| d.label(&self.module.source, name.span.range(), "declared here"))
        })
    }

    /// Evaluates `inner` as each held rank would. Unless it uses `rank`, once is enough and the result is marked even.
    fn for_each_rank<T: Clone>(&mut self, mut inner: impl FnMut(&mut Self) -> Result<T>) -> Result<(Vec<T>, bool)> {
        self.size()?;
        let mut results = Vec::new();
        for position in 0..self.schedule.ranks.len() {
            let rank = Some(self.schedule.ranks[position].id);
            (self.module.rank, self.rank, self.saw_rank) = (rank, rank, false);
            results.push(inner(self)?);
            (self.module.rank, self.rank) = (None, None);
            if position == 0 && !self.saw_rank {
                results.resize(self.schedule.ranks.len(), results[0].clone());
                return Ok((results, true));
            }
        }
        Ok((results, false))
    }

    /// The shape that a buffer's declaration gives, and the number of its elements.
    fn shape(&mut self, name: &Name, extents: &[Expr]) -> Result<(Vec<u64>, u64)> {
        if extents.len() > MAX_AXES {
            return Err(self.error(name.span, format!("a buffer may have {MAX_AXES} axes")));
        }
        let shape = self.extents(extents)?;
        match shape.iter().copied().fold(1, u64::saturating_mul) {
            length @ ..=MAX_ELEMENTS => Ok((shape, length)),
            _ => {
                Err(self.error(name.span, format!("a buffer may have {MAX_ELEMENTS} elements, but this is {shape:?}")))
            }
        }
    }

    fn buffer(&mut self, role: Role, name: &Name, element: ElementType, extents: &Arc<[Expr]>) -> Result<Value> {
        if self.schedule.buffers.len() == MAX_BUFFERS {
            return Err(self.error(name.span, format!("a schedule may have {MAX_BUFFERS} buffers")));
        }
        if self.schedule.find_buffer(&name.text).is_some() {
            return Err(self.error(name.span, format!("`{}` is declared twice", name.text)));
        }
        let id = self.schedule.add_buffer(name.text.to_string(), role, element);
        let (lengths, is_even) = self.for_each_rank(|this| Ok(this.shape(name, extents)?.1))?;
        self.spend_steps(4 * lengths.len() as u64, name.span)?;
        self.schedule.ranks.iter_mut().zip(&lengths).for_each(|(rank, &length)| rank.set_length(id, length));
        // Outside a rank, an extent that depends on it is an error. Constants may ask for others when no rank is held.
        let row_shape = self.extents(&extents[1..]).ok();
        let is_usable = |row_shape: &Vec<u64>| (1..=MAX_ELEMENTS).contains(&Layout::dense(0, row_shape).len());
        self.schedule.buffers[id.index()].row_shape = row_shape.filter(is_usable).unwrap_or_default();
        match (is_even || lengths.is_empty()).then(|| self.shape(name, extents)) {
            Some(Ok((shape, _))) => self.made(View::new(id, &shape), name.span),
            _ => Ok(Value::Uneven(Rc::new(Uneven {
                buffer: id,
                extents: extents.clone(),
                visible: self.module.variables.len(),
            }))),
        }
    }

    /// A callee's buffer is the region that its caller passed, or fresh scratch, in the shape that the callee declares.
    fn passed_buffer(&mut self, role: Role, name: &Name, element: ElementType, extents: &[Expr]) -> Result<Value> {
        self.module.rank = self.module.held.one();
        let (shape, length) = self.shape(name, extents)?;
        self.module.rank = None;
        let refuse = |this: &Self, passed: &str| {
            Err(this.error(name.span, format!("`{}` is {element}{shape:?}, but the call passes {passed}", name.text)))
        };
        let passed = match self.take_argument(name) {
            Some(passed) => passed,
            None if role == Role::Scratch || length == 0 => {
                let rank = self.current().id;
                Value::Region(self.schedule.allocate(rank, "call", element, length))
            }
            None => return refuse(self, "nothing"),
        };
        let (buffer, passed_length) = match &passed {
            Value::Region(region) => (region.buffer, region.len()),
            Value::View(view) => (view.buffer(), view.len()),
            other => return refuse(self, &other.describe()),
        };
        let passed_element = self.schedule.buffer(without_alias(buffer)).element;
        if passed_element != element || passed_length != length && length > 0 {
            return refuse(self, &format!("{passed_element}[{passed_length}]"));
        }
        match if length == 0 { Value::Region(buffer.region(0..0)) } else { passed } {
            region @ Value::Region(_) if shape.len() == 1 => Ok(region),
            other => self.made(self.view_of(&other, name.span)?.reshape(&shape), name.span),
        }
    }

    fn whole_buffer(&self, expr: &Expr) -> Result<BufferId> {
        let buffer = if let ExprKind::Name(name) = &expr.kind { self.schedule.find_buffer(name) } else { None };
        buffer.ok_or_else(|| self.error(expr.span, "expected the name of a buffer"))
    }

    fn counts(&mut self, expr: &Expr) -> Result<Vec<u64>> {
        let list = self.list(expr)?;
        self.spend_steps(list.len() as u64, expr.span)?;
        list.iter().map(|count| count.try_into().map_err(|_| self.error(expr.span, "a count is negative"))).collect()
    }

    fn claim(&mut self, name: &Name, arguments: &[Expr], span: Span) -> Result<Claim> {
        let collective: Collective =
            name.text.parse().map_err(|error: Error| self.error(name.span, error.message()))?;
        let (_, slots, lists) = collective.signature();
        if !(slots.len()..=slots.len() + lists).contains(&arguments.len()) {
            let names: Vec<_> = slots.iter().map(|slot| format!("{slot:?}").to_lowercase()).collect();
            let more = if lists > 0 { ", and then counts if they are unequal" } else { "" };
            return Err(self.error(span, format!("`{collective}` takes ({}){more}", names.join(", "))));
        }
        let origin = self.origin(span);
        let mut claim =
            Claim { collective, buffers: None, op: None, root: 0, counts: Vec::new(), received: Vec::new(), origin };
        for (slot, argument) in slots.iter().zip(arguments) {
            match (slot, &argument.kind) {
                (Slot::Data | Slot::Source | Slot::Target, _) => {
                    let buffer = self.whole_buffer(argument)?;
                    claim.buffers.get_or_insert((buffer, buffer)).1 = buffer;
                }
                (Slot::Op, ExprKind::Name(word)) => claim.op = Some(self.reduction(word, argument.span)?),
                (Slot::Op, _) => return Err(self.error(argument.span, "expected the name of a reduction")),
                (Slot::Root, _) => {
                    let last = u64::from(self.size()? - 1);
                    claim.root = self.bounded(argument, last, "the root")? as u32;
                }
            }
        }
        match &arguments[slots.len()..] {
            [counts] if collective != Collective::Alltoall => claim.counts = self.counts(counts)?,
            [matrix] => {
                let (all, size) = (self.counts(matrix)?, self.size()? as usize);
                if all.len() != size * size {
                    return Err(self.error(
                        matrix.span,
                        format!("one list must have a row for each sender: {size} times {size} counts"),
                    ));
                }
                claim.counts = self
                    .schedule
                    .ranks
                    .iter()
                    .flat_map(|rank| &all[rank.id as usize * size..][..size])
                    .copied()
                    .collect();
            }
            [sent, received] => (claim.counts, claim.received) = (self.rows(sent)?, self.rows(received)?),
            _ => {}
        }
        Ok(claim)
    }

    fn rows(&mut self, expr: &Expr) -> Result<Vec<u64>> {
        let size = self.size()?;
        self.spend_steps(u64::from(size) * self.schedule.ranks.len() as u64, expr.span)?;
        let row = |this: &mut Self| match this.counts(expr)? {
            row if row.len() == size as usize => Ok(row),
            row => Err(this.error(expr.span, format!("{} counts are given for {size} ranks", row.len()))),
        };
        Ok(self.for_each_rank(row)?.0.concat())
    }
}
