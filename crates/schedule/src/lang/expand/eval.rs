//! Expressions.

use goalc_base::{Error, Result};

use super::expander::Expander;
use super::value::{List, Sequence, Value};
use crate::ir::{ElementType, Hosts, ReduceOp, Region};
use crate::lang::syntax::ast::*;

const OVERFLOW: &str = "this does not fit in 64 bits";

fn apply(operator: Operator, a: i64, b: i64) -> Result<i64, &'static str> {
    let shift = || u32::try_from(b).ok().filter(|&bits| bits < 64).ok_or("a shift must be by 0 to 63 bits");
    match operator {
        Operator::Divide | Operator::Remainder if b == 0 => return Err("division by zero"),
        Operator::Or => Some((a != 0 || b != 0).into()),
        Operator::And => Some((a != 0 && b != 0).into()),
        Operator::Equal => Some((a == b).into()),
        Operator::Unequal => Some((a != b).into()),
        Operator::AtMost => Some((a <= b).into()),
        Operator::AtLeast => Some((a >= b).into()),
        Operator::Below => Some((a < b).into()),
        Operator::Above => Some((a > b).into()),
        Operator::BitOr => Some(a | b),
        Operator::BitXor => Some(a ^ b),
        Operator::BitAnd => Some(a & b),
        Operator::ShiftLeft => (i128::from(a) << shift()?).try_into().ok(),
        Operator::ShiftRight => Some(a >> shift()?),
        Operator::Add => a.checked_add(b),
        Operator::Subtract => a.checked_sub(b),
        Operator::Multiply => a.checked_mul(b),
        Operator::Divide => a.checked_div(b).map(|quotient| quotient - i64::from(a % b != 0 && (a < 0) != (b < 0))),
        Operator::Remainder => Some(a.wrapping_rem_euclid(b)),
    }
    .ok_or(OVERFLOW)
}

impl Expander<'_> {
    pub fn variable(&self, name: &str) -> Option<&Value> {
        let (variables, hidden) = (&self.module.variables, &self.module.hidden);
        let mut visible = variables[..hidden.start].iter().chain(&variables[hidden.end..]);
        visible.rfind(|variable| variable.0 == name).map(|variable| &variable.1)
    }

    pub fn mismatch(&self, span: Span, expected: &str, found: &Value) -> Error {
        self.error(span, format!("expected {expected}, but this is {}", found.describe()))
    }

    pub fn integer(&mut self, expr: &Expr) -> Result<i64> {
        match self.eval(expr)? {
            Value::Integer(value) => Ok(value),
            other => Err(self.mismatch(expr.span, "an integer", &other)),
        }
    }

    /// An integer in `0..=most`.
    pub fn bounded(&mut self, expr: &Expr, most: u64, what: &str) -> Result<u64> {
        let value = self.integer(expr)?;
        (u64::try_from(value).ok().filter(|&value| value <= most))
            .ok_or_else(|| self.error(expr.span, format!("{what} must be from 0 to {most}, but this is {value}")))
    }

    pub fn list(&mut self, expr: &Expr) -> Result<List> {
        match self.eval(expr)? {
            Value::List(list) => Ok(list),
            other => Err(self.mismatch(expr.span, "a list", &other)),
        }
    }

    pub fn region(&mut self, expr: &Expr) -> Result<Region> {
        match self.eval(expr)? {
            Value::Region(region) => Ok(region),
            other => Err(self.mismatch(expr.span, "a region of a buffer", &other)),
        }
    }

    /// A name where a reduction belongs. One that means nothing else is the host's.
    pub fn reduction(&self, name: &str, span: Span) -> Result<ReduceOp> {
        match self.variable(name) {
            Some(Value::Op(op)) => Ok(op.clone()),
            None | Some(Value::Region(_) | Value::Uneven(_)) => Ok(ReduceOp::named(name)),
            Some(other) => Some(ReduceOp::named(name))
                .filter(ReduceOp::is_built_in)
                .ok_or_else(|| self.mismatch(span, "a reduction", other)),
        }
    }

    pub fn sequence(&mut self, over: &Iterable) -> Result<Sequence> {
        Ok(match &over.end {
            Some(end) => Sequence::Range(self.integer(&over.start)?..self.integer(end)?),
            None => Sequence::List(self.list(&over.start)?),
        })
    }

    pub fn eval(&mut self, expr: &Expr) -> Result<Value> {
        match &expr.kind {
            ExprKind::Integer(value) => Ok(Value::Integer(*value)),
            ExprKind::Name(name) => self.look_up(name, expr.span),
            _ => self.nested(expr.span, |this| this.compound(expr)),
        }
    }

    pub fn look_up(&mut self, name: &str, span: Span) -> Result<Value> {
        // A look-up reads through the variables, so very many of them count towards the limit.
        self.spend_steps(1 + self.module.variables.len() as u64 / 32, span)?;
        let value = self.variable(name).cloned();
        self.saw_rank |= matches!(value, Some(Value::Uneven(_))) || name == "rank";
        Ok(match (value, name, self.module.rank) {
            (Some(Value::Uneven(buffer)), _, Some(_)) => Value::Region(buffer.region(0..self.current().length(buffer))),
            (Some(Value::Uneven(_)), ..) => {
                return Err(
                    self.error(span, format!("the length of `{name}` depends on the rank, so use it inside one"))
                );
            }
            (Some(value), ..) => value,
            (None, "rank", Some(rank)) => Value::Integer(rank.into()),
            (None, "rank", None) => return Err(self.error(span, "`rank` has a value only in a rank block or a length")),
            (None, "num_ranks", _) => Value::Integer(self.size()?.into()),
            (None, "num_hosts", _) => Value::Integer(self.placement(span)?.0.num_hosts() as i64),
            (None, ..) => match (ElementType::from_name(name), ReduceOp::named(name)) {
                (Some(element), _) => Value::Type(element),
                (None, op) if op.is_built_in() => Value::Op(op),
                _ => return Err(self.error(span, format!("nothing is called `{name}` here"))),
            },
        })
    }

    fn compound(&mut self, expr: &Expr) -> Result<Value> {
        let span = expr.span;
        Ok(match &expr.kind {
            ExprKind::Integer(_) | ExprKind::Name(_) => self.eval(expr)?,
            ExprKind::Group(inner) => self.eval(inner)?,
            ExprKind::Negate(inner) => {
                Value::Integer(self.integer(inner)?.checked_neg().ok_or_else(|| self.error(span, OVERFLOW))?)
            }
            ExprKind::Not(inner) => Value::Integer((self.integer(inner)? == 0).into()),
            ExprKind::Complement(inner) => Value::Integer(!self.integer(inner)?),
            ExprKind::Binary(operator, operands) => Value::Integer(self.binary(*operator, operands, span)?),
            ExprKind::Choice(parts) => {
                let holds = self.integer(&parts[0])? != 0;
                self.eval(&parts[if holds { 1 } else { 2 }])?
            }
            ExprKind::Apply(function, arguments) => match self.module.functions.contains_key(&function.text) {
                true => self.invoke(function, arguments, true)?.expect("a value was asked for"),
                false => self.built_in(function, arguments, span)?,
            },
            ExprKind::List(items) => {
                self.spend_steps(items.len() as u64, span)?;
                Value::List(items.iter().map(|item| self.integer(item)).collect::<Result<_>>()?)
            }
            ExprKind::Generate(generator) => Value::List(self.generate(generator, span)?),
            ExprKind::Index(parts) => {
                let (whole, index) = (self.sliceable(&parts[0])?.0, self.integer(&parts[1])?);
                match self.slice(&whole, index, index.saturating_add(1), span)? {
                    Value::List(list) if list.len() == 1 => Value::Integer(list.get(0)),
                    other => other,
                }
            }
            ExprKind::Slice(parts) => {
                let (whole, length) = self.sliceable(&parts.0)?;
                let start = parts.1.as_ref().map_or(Ok(0), |start| self.integer(start))?;
                let end = parts.2.as_ref().map_or(Ok(length), |end| self.integer(end))?;
                self.slice(&whole, start, end, span)?
            }
            ExprKind::Part(parts) => {
                let ((whole, length), index, count) =
                    (self.sliceable(&parts[0])?, self.integer(&parts[1])?, self.integer(&parts[2])?);
                if !(0..count).contains(&index) {
                    return Err(self.error(span, format!("there is no part {index} of {count}")));
                }
                let edge = |index: i64| (i128::from(index) * i128::from(length) / i128::from(count)) as i64;
                self.slice(&whole, edge(index), edge(index + 1), span)?
            }
        })
    }

    fn binary(&mut self, operator: Operator, [left, right]: &[Expr; 2], span: Span) -> Result<i64> {
        let compares = matches!(operator, Operator::Equal | Operator::Unequal);
        let a = match self.eval(left)? {
            Value::Integer(0) if operator == Operator::And => return Ok(0),
            Value::Integer(a) if operator == Operator::Or && a != 0 => return Ok(1),
            Value::Integer(a) => a,
            first @ (Value::Type(_) | Value::Op(_) | Value::Region(_)) if compares => {
                let same = match (first, self.eval(right)?) {
                    (Value::Type(a), Value::Type(b)) => a == b,
                    (Value::Op(a), Value::Op(b)) => a == b,
                    (Value::Region(a), Value::Region(b)) => a == b,
                    (first, second) => {
                        return Err(self.mismatch(right.span, &format!("the like of {}", first.describe()), &second));
                    }
                };
                return Ok((same == (operator == Operator::Equal)).into());
            }
            other => return Err(self.mismatch(left.span, "an integer", &other)),
        };
        apply(operator, a, self.integer(right)?).map_err(|cause| self.error(span, cause))
    }

    fn generate(&mut self, generator: &Generator, span: Span) -> Result<List> {
        let over = self.sequence(&generator.over)?;
        self.spend_steps(over.len().saturating_mul(8), span)?;
        let item = |value| {
            let kept = self.with_variable(&generator.variable, value, |this| {
                let is_kept = generator.filter.as_ref().map_or(Ok(1), |filter| this.integer(filter))? != 0;
                is_kept.then(|| this.integer(&generator.item)).transpose()
            });
            kept.transpose()
        };
        over.iter().filter_map(item).collect()
    }

    /// A region or a list, with its length.
    fn sliceable(&mut self, expr: &Expr) -> Result<(Value, i64)> {
        match self.eval(expr)? {
            Value::Region(region) => Ok((Value::Region(region), region.len() as i64)),
            Value::List(list) => Ok((Value::List(list.clone()), list.len() as i64)),
            other => Err(self.mismatch(expr.span, "a region or a list", &other)),
        }
    }

    fn slice(&self, whole: &Value, start: i64, end: i64, span: Span) -> Result<Value> {
        let (start, end) = if start < end || start == i64::MAX && end == start { (start, end) } else { (0, 0) };
        let check = |length: u64| match start >= 0 && end as u64 <= length {
            true => Ok(start as u64..end as u64),
            false if end.checked_sub(start) == Some(1) => {
                Err(self.error(span, format!("element {start} is out of bounds: there are {length}")))
            }
            false => Err(self.error(span, format!("elements {start}..{end} are out of bounds: there are {length}"))),
        };
        match whole {
            Value::Region(region) => Ok(Value::Region(region.slice(check(region.len())?))),
            Value::List(list) => {
                check(list.len() as u64).map(|at| Value::List(list.slice(at.start as usize..at.end as usize)))
            }
            other => Err(self.mismatch(span, "a region or a list", other)),
        }
    }

    /// The hosts as the running module sees them, and the ranks of each.
    fn placement(&mut self, span: Span) -> Result<&(Hosts, Vec<List>)> {
        if self.module.placement.is_none() {
            let size = self.size()?;
            self.spend_steps(size.into(), span)?;
            let host = |rank: usize| self.instance.hosts.as_ref().map_or(rank, |hosts| hosts.host(rank));
            let hosts = Hosts::new((0..size).map(|rank| host(self.module.global(rank) as usize)));
            let members = hosts.members().into_iter().map(|ranks| ranks.into_iter().map(i64::from).collect()).collect();
            self.module.placement = Some((hosts, members));
        }
        Ok(self.module.placement.as_ref().expect("it was just set"))
    }

    fn built_in(&mut self, function: &Name, arguments: &[Expr], span: Span) -> Result<Value> {
        let name = function.text.as_str();
        let integer = match (name, arguments) {
            ("min" | "max", [_, ..]) => {
                let items: List = match arguments {
                    [list] => self.list(list)?,
                    _ => arguments.iter().map(|argument| self.integer(argument)).collect::<Result<_>>()?,
                };
                self.spend_steps(items.len() as u64 / 4, span)?;
                let extreme = if name == "min" { items.iter().min() } else { items.iter().max() };
                extreme.ok_or_else(|| self.error(span, "this list is empty"))?
            }
            ("log2" | "ceil_log2", [argument]) => match self.integer(argument)? {
                value @ ..=0 => return Err(self.error(span, format!("{value} has no logarithm"))),
                value if name == "log2" => value.ilog2().into(),
                value => (value as u64).next_power_of_two().ilog2().into(),
            },
            ("abs", [argument]) => self.integer(argument)?.checked_abs().ok_or_else(|| self.error(span, OVERFLOW))?,
            ("len", [argument]) => self.sliceable(argument)?.1,
            ("sum", [list]) => self.list(list)?.sum().ok_or_else(|| self.error(span, OVERFLOW))?,
            ("find", [list, item]) => {
                let (list, item) = (Sequence::List(self.list(list)?), self.integer(item)?);
                self.spend_steps(list.len() / 4, span)?;
                list.position(item).map_or(-1, |position| position as i64)
            }
            ("size_of", [argument]) => match self.eval(argument)? {
                Value::Type(element) => element.size() as i64,
                other => return Err(self.mismatch(argument.span, "an element type", &other)),
            },
            ("host", [rank]) => {
                let last = u64::from(self.size()? - 1);
                let rank = self.bounded(rank, last, "a rank")?;
                self.placement(span)?.0.host(rank as usize) as i64
            }
            ("ranks_on", [host]) => {
                let last = self.placement(span)?.0.num_hosts() as u64 - 1;
                let host = self.bounded(host, last, "a host")?;
                return Ok(Value::List(self.placement(span)?.1[host as usize].clone()));
            }
            (
                "min" | "max" | "log2" | "ceil_log2" | "abs" | "len" | "sum" | "find" | "size_of" | "host" | "ranks_on",
                _,
            ) => {
                return Err(self.error(span, format!("`{name}` does not take {} arguments", arguments.len())));
            }
            _ => return Err(self.error(function.span, format!("no function is called `{name}`"))),
        };
        Ok(Value::Integer(integer))
    }
}
