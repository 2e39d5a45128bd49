//! Expressions. Those on regions are in `regions`.

use goalc_base::{Error, Result};

use super::expander::Expander;
use super::value::{List, Sequence, Value};
use crate::ir::{ElementType, Hosts, ReduceOp};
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
        Operator::Power if b < 0 => return Err("an exponent cannot be negative"),
        // Above 64, only its parity matters to the powers that fit.
        Operator::Power => a.checked_pow(b.min(64 + b % 2) as u32),
    }
    .ok_or(OVERFLOW)
}

/// Arithmetic in which at least one operand is a floating-point number.
fn apply_to_reals(operator: Operator, a: f64, b: f64) -> Result<Value, &'static str> {
    let result = match operator {
        Operator::Equal => return Ok(Value::Integer((a == b).into())),
        Operator::Unequal => return Ok(Value::Integer((a != b).into())),
        Operator::Add => a + b,
        Operator::Subtract => a - b,
        Operator::Multiply => a * b,
        Operator::Divide => a / b,
        _ => return Err("floating-point numbers take only `+`, `-`, `*`, `/`, `==` and `!=`"),
    };
    if result.is_finite() { Ok(Value::Real(result.to_bits())) } else { Err("the result is not a finite number") }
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

    /// A name where a reduction belongs. One that means nothing else is the host's.
    pub fn reduction(&self, name: &str, span: Span) -> Result<ReduceOp> {
        match self.variable(name) {
            Some(Value::Op(op)) => Ok(op.clone()),
            None | Some(Value::Region(_) | Value::View(_) | Value::Uneven(_)) => Ok(ReduceOp::named(name)),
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
            ExprKind::Real(real) => Ok(Value::Real(real.0.to_bits())),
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
            (Some(Value::Uneven(uneven)), _, Some(_)) => self.uneven_buffer(&uneven, span)?,
            (Some(Value::Uneven(_)), ..) => {
                return Err(
                    self.error(span, format!("the length of `{name}` depends on the rank, so use it inside one"))
                );
            }
            (Some(value), ..) => value,
            (None, "rank", Some(rank)) => self.own_rank(rank),
            (None, "rank", None) => return Err(self.error(span, "`rank` has a value only in a rank block or a length")),
            (None, "num_ranks", _) => Value::Integer(self.size()?.into()),
            (None, "num_hosts", _) => Value::Integer(self.placement(span)?.0.num_hosts() as i64),
            (None, ..) => match (ElementType::from_name(name), ReduceOp::named(name)) {
                (Some(element), _) => Value::Type(element),
                (None, op) if op.is_built_in() => Value::Op(op),
                // `a[.. by -1]` is read as a range that ends at `by - 1`.
                _ if name == "by" => {
                    return Err(self.error(span, "a step must be at least 1; a list can run backwards"));
                }
                _ => return Err(self.error(span, format!("nothing is called `{name}` here"))),
            },
        })
    }

    fn compound(&mut self, expr: &Expr) -> Result<Value> {
        let span = expr.span;
        Ok(match &expr.kind {
            ExprKind::Integer(_) | ExprKind::Real(_) | ExprKind::Name(_) => self.eval(expr)?,
            ExprKind::Group(inner) => self.eval(inner)?,
            ExprKind::Negate(inner) => match self.eval(inner)? {
                Value::Integer(value) => Value::Integer(value.checked_neg().ok_or_else(|| self.error(span, OVERFLOW))?),
                Value::Real(bits) => Value::Real((-f64::from_bits(bits)).to_bits()),
                other => return Err(self.mismatch(inner.span, "an integer", &other)),
            },
            ExprKind::Not(inner) => Value::Integer((self.integer(inner)? == 0).into()),
            ExprKind::Complement(inner) => Value::Integer(!self.integer(inner)?),
            ExprKind::Binary(operator, operands) => self.binary(*operator, operands, span)?,
            ExprKind::Choice(parts) => {
                let holds = self.integer(&parts[0])? != 0;
                self.eval(&parts[if holds { 1 } else { 2 }])?
            }
            ExprKind::Apply(function, arguments) => match self.module.function(&function.text).is_some() {
                true => self.invoke(function, arguments, true)?.expect("a value was asked for"),
                false => self.built_in(function, arguments, span)?,
            },
            ExprKind::List(items) => {
                self.spend_steps(items.len() as u64, span)?;
                Value::List(items.iter().map(|item| self.integer(item)).collect::<Result<_>>()?)
            }
            ExprKind::Generate(generator) => Value::List(self.generate(generator, span)?),
            ExprKind::Index(whole, subscripts) => self.index(whole, subscripts, span)?,
            ExprKind::Part(parts) => self.part(parts, span)?,
        })
    }

    fn binary(&mut self, operator: Operator, [left, right]: &[Expr; 2], span: Span) -> Result<Value> {
        let first = match self.eval(left)? {
            Value::Integer(0) if operator == Operator::And => return Ok(Value::Integer(0)),
            Value::Integer(a) if operator == Operator::Or && a != 0 => return Ok(Value::Integer(1)),
            first => first,
        };
        let result = match (first, self.eval(right)?) {
            (Value::Integer(a), Value::Integer(b)) => apply(operator, a, b).map(Value::Integer),
            (a @ Value::Relative(_), b) | (a, b @ Value::Relative(_)) => {
                return self.relative_arithmetic(operator, a, b, span);
            }
            (Value::Real(a), Value::Real(b)) => apply_to_reals(operator, f64::from_bits(a), f64::from_bits(b)),
            (Value::Real(a), Value::Integer(b)) => apply_to_reals(operator, f64::from_bits(a), b as f64),
            (Value::Integer(a), Value::Real(b)) => apply_to_reals(operator, a as f64, f64::from_bits(b)),
            (Value::Integer(_) | Value::Real(_), second) => {
                return Err(self.mismatch(right.span, "an integer", &second));
            }
            (Value::List(a), Value::List(b)) if operator == Operator::Add => {
                self.spend_steps((a.len() + b.len()) as u64, span)?;
                Ok(Value::List(a.iter().chain(b.iter()).collect()))
            }
            (Value::List(_), second) if operator == Operator::Add => {
                return Err(self.mismatch(right.span, "a list", &second));
            }
            (first, second) if matches!(operator, Operator::Equal | Operator::Unequal) => {
                let is_same = self.are_same(&first, &second, right.span)?;
                Ok(Value::Integer((is_same == (operator == Operator::Equal)).into()))
            }
            (first, _) => return Err(self.mismatch(left.span, "an integer", &first)),
        };
        result.map_err(|cause| self.error(span, cause))
    }

    /// `==` on what is not a number. The span is that of `second`.
    fn are_same(&mut self, first: &Value, second: &Value, span: Span) -> Result<bool> {
        match (first, second) {
            (Value::Type(a), Value::Type(b)) => Ok(a == b),
            (Value::Op(a), Value::Op(b)) => Ok(a == b),
            (Value::List(a), Value::List(b)) => {
                self.spend_steps(a.len() as u64 / 4, span).map(|()| a.iter().eq(b.iter()))
            }
            (Value::Region(_) | Value::View(_), Value::Region(_) | Value::View(_)) => {
                let (a, b) = (self.region_of(first, span)?, self.region_of(second, span)?);
                self.require_comparable(a, b, span).map(|()| self.schedule.layouts.are_same(a, b))
            }
            _ => Err(self.mismatch(span, &format!("the like of {}", first.describe()), second)),
        }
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
        if let Some(value) = self.rearrange(name, arguments, span)? {
            return Ok(value);
        }
        let integer = match (name, arguments) {
            ("min" | "max", [list]) => {
                let items = self.list(list)?;
                self.spend_steps(items.len() as u64 / 4, span)?;
                let (least, greatest) = items.extremes().ok_or_else(|| self.error(span, "this list is empty"))?;
                if name == "min" { least } else { greatest }
            }
            ("min" | "max", [first, others @ ..]) => {
                let (first, pick) = (self.integer(first)?, if name == "min" { i64::min } else { i64::max });
                others.iter().try_fold(first, |extreme, other| self.integer(other).map(|other| pick(extreme, other)))?
            }
            ("log2" | "ceil_log2", [argument]) => match self.integer(argument)? {
                value @ ..=0 => return Err(self.error(span, format!("{value} has no logarithm"))),
                value if name == "log2" => value.ilog2().into(),
                value => (value as u64).next_power_of_two().ilog2().into(),
            },
            ("abs", [argument]) => self.integer(argument)?.checked_abs().ok_or_else(|| self.error(span, OVERFLOW))?,
            ("isqrt", [argument]) => {
                let value = self.integer(argument)?;
                value.checked_isqrt().ok_or_else(|| self.error(span, format!("{value} has no square root")))?
            }
            ("len", [argument]) => {
                let value = self.eval(argument)?;
                self.length_of(&value, argument.span)? as i64
            }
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
                "min" | "max" | "log2" | "ceil_log2" | "abs" | "len" | "sum" | "find" | "size_of" | "host" | "ranks_on"
                | "isqrt" | "flat" | "shape" | "permute" | "reshape" | "strided",
                _,
            ) => {
                return Err(self.error(span, format!("`{name}` does not take {} arguments", arguments.len())));
            }
            _ => return Err(self.error(function.span, format!("no function is called `{name}`"))),
        };
        Ok(Value::Integer(integer))
    }
}
