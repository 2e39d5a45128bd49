//! Establishes a schedule's symmetry, by expanding it once for a rank that stays unknown.
//!
//! This is abstract interpretation. The rank is a [`Relative`] value, on which only operations that commute with the
//! symmetry are defined: it can be shifted, name a peer, and pick a block of a buffer. Any other use, such as a
//! comparison, finds no integer and is an error. An expansion that ends therefore takes the same path on every rank.
//!
//! A region that was picked so lies in an *alias* of its buffer until the end, where it is told apart from those with
//! fixed addresses.

use goalc_base::{Error, Result};
use hashbrown::HashMap;

use super::expander::Expander;
use super::value::{Relative, Sequence, Value};
use crate::ir::{self, Action, BufferId, Group, MAX_ELEMENTS, Region, Schedule, Symmetry, View};
use crate::lang::syntax::ast::*;

/// The alias of a buffer has a number that is higher by this, which is above those of all buffers.
const FIRST_ALIAS: usize = 1 << 30;

/// The buffer that `id` is, or is an alias of.
pub fn without_alias(id: BufferId) -> BufferId {
    BufferId::new(id.index() % FIRST_ALIAS)
}

impl Expander<'_> {
    fn not_symmetric(&self, span: Span) -> Error {
        self.error(span, "this differs between ranks by more than a symmetry")
    }

    /// The value of `rank`, or of a `rank` block's variable.
    pub fn own_rank(&self, rank: u32) -> Value {
        if self.findings.is_some() { Value::Relative(Relative::of_rank(0)) } else { Value::Integer(rank.into()) }
    }

    /// Refuses a `rank` block for some ranks only, if a symmetry is to be established.
    pub fn require_all_ranks(&mut self, ranks: &Sequence, span: Span) -> Result<()> {
        let is_symmetric = self.findings.is_none() || [0, u64::from(self.size()?)].contains(&ranks.len());
        if is_symmetric { Ok(()) } else { Err(self.not_symmetric(span)) }
    }

    /// The same for a `call`, whose ranks must also keep their numbers.
    pub fn require_same_ranks(&mut self, ranks: &Sequence, span: Span) -> Result<()> {
        let is_symmetric = self.findings.is_none() || ranks.iter().eq(0..self.size()?.into());
        if is_symmetric { Ok(()) } else { Err(self.not_symmetric(span)) }
    }

    /// A peer, or the rank of an `ensure`, in the running module's numbering.
    pub fn other_rank(&mut self, expr: &Expr, what: &str) -> Result<u32> {
        if self.findings.is_none() {
            let last = u64::from(self.size()? - 1);
            return Ok(self.bounded(expr, last, what)? as u32);
        }
        match self.eval(expr)? {
            Value::Relative(relative) if relative.is_rank() => Ok(relative.rank),
            _ => Err(self.not_symmetric(expr.span)),
        }
    }

    /// Arithmetic in which an operand is relative.
    pub fn relative_arithmetic(&mut self, operator: Operator, left: Value, right: Value, span: Span) -> Result<Value> {
        use Operator::{Add, BitXor, Equal, Multiply, Unequal};
        let size = i64::from(self.size()?);
        let result = match (left, operator, right) {
            (Value::Relative(a), Equal | Unequal, Value::Relative(b)) if a.is_rank() && b.is_rank() => {
                Some(Value::Integer(((a.rank == b.rank) == (operator == Equal)).into()))
            }
            (Value::Relative(a), _, Value::Integer(b))
            | (Value::Integer(b), Add | Multiply | BitXor, Value::Relative(a)) => {
                self.with_constant(a, operator, b, size).map(Value::Relative)
            }
            _ => None,
        };
        result.ok_or_else(|| self.not_symmetric(span))
    }

    fn with_constant(&mut self, value: Relative, operator: Operator, constant: i64, size: i64) -> Option<Relative> {
        let Relative { rank, scale, shift } = value;
        let result = match operator {
            Operator::Add => Relative { shift: shift.checked_add(constant)?, ..value },
            Operator::Subtract => Relative { shift: shift.checked_sub(constant)?, ..value },
            Operator::Multiply if constant > 0 => {
                Relative { rank, scale: scale.checked_mul(constant)?, shift: shift.checked_mul(constant)? }
            }
            Operator::Divide if constant > 0 && scale % constant == 0 => {
                Relative { rank, scale: scale / constant, shift: shift.div_euclid(constant) }
            }
            Operator::Remainder if constant == size && scale == 1 => {
                self.compose(Group::Rotation, rank, shift.rem_euclid(size), size)?
            }
            Operator::BitXor if value.is_rank() && (0..size).contains(&constant) && size.count_ones() == 1 => {
                self.compose(Group::Xor, rank, constant, size)?
            }
            _ => return None,
        };
        // It must not overflow on the last rank either.
        result.scale.checked_mul(size - 1)?.checked_add(result.shift).map(|_| result)
    }

    /// Moves a rank within a group, unless the schedule has used the other one.
    fn compose(&mut self, group: Group, rank: u32, by: i64, size: i64) -> Option<Relative> {
        if by != 0 && *self.findings.as_mut()?.group.get_or_insert(group) != group {
            return None;
        }
        let symmetry = Symmetry { group, size: size as u32, block_lengths: Vec::new() };
        Some(Relative::of_rank(symmetry.apply(rank, by as u32)))
    }

    /// Refuses to compare a region that moves with the rank to a fixed one of its buffer: they are equal on one rank.
    pub fn require_comparable(&self, a: Region, b: Region, span: Span) -> Result<()> {
        let is_mixed = a.buffer != b.buffer && without_alias(a.buffer) == without_alias(b.buffer);
        if is_mixed && a.len() == b.len() { Err(self.not_symmetric(span)) } else { Ok(()) }
    }

    /// Takes a whole buffer as one block for each rank, and gives its alias.
    fn alias(&mut self, whole: &Value, span: Span) -> Result<Value> {
        let (region, size) = (self.region_of(whole, span)?, u64::from(self.size()?));
        let is_divided = region.buffer == without_alias(region.buffer)
            && self.schedule.is_whole_buffer(region)
            && (1..=MAX_ELEMENTS).contains(&region.len())
            && region.len().is_multiple_of(size);
        let Some(findings) = self.findings.as_mut().filter(|_| is_divided) else {
            return Err(self.not_symmetric(span));
        };
        findings.divided.entry(region.buffer).or_insert(region.len());
        let shape = self.view_of(whole, span)?.shape();
        self.made(View::new(BufferId::new(region.buffer.index() + FIRST_ALIAS), &shape), span)
    }

    /// For `whole.part(index, count)`, what to take rank 0's part of, and which.
    pub fn relative_part(&mut self, whole: &Value, index: Relative, count: i64, span: Span) -> Result<(Value, i64)> {
        if !index.is_rank() || count != i64::from(self.size()?) {
            return Err(self.not_symmetric(span));
        }
        Ok((self.alias(whole, span)?, index.rank.into()))
    }

    /// If the subscript of the first axis is relative: what to apply rank 0's subscript to, and that subscript.
    pub fn relative_subscript(
        &mut self,
        whole: &Value,
        subscript: &Subscript,
        span: Span,
    ) -> Result<Option<(Value, ir::Subscript)>> {
        let (Some(_), Subscript::Value(first) | Subscript::Range { start: Some(first), .. }) =
            (&self.findings, subscript)
        else {
            return Ok(None);
        };
        let Value::Relative(start) = self.eval(first)? else { return Ok(None) };
        let size = u64::from(self.size()?);
        if let Value::List(list) = whole {
            // As in `counts[rank]`, with equal counts.
            self.spend_steps(list.len() as u64 / 4, span)?;
            let is_constant = list.len() as u64 == size && list.iter().all(|item| item == list.get(0));
            return match subscript {
                Subscript::Value(_) if is_constant && start.is_rank() => {
                    Ok(Some((whole.clone(), ir::Subscript::At(0))))
                }
                _ => Err(self.not_symmetric(span)),
            };
        }
        let end = match subscript {
            Subscript::Value(_) => Value::Relative(Relative { shift: start.shift.saturating_add(1), ..start }),
            Subscript::Range { end: Some(end), step: None, .. } => self.eval(end)?,
            Subscript::Range { .. } => return Err(self.not_symmetric(span)),
        };
        let extent = self.view_of(whole, span)?.shape().first().copied();
        let positions = match end {
            Value::Relative(end) if extent == size.checked_mul(start.scale as u64) => start.within_block(end),
            _ => None,
        };
        let positions = positions.ok_or_else(|| self.not_symmetric(span))?;
        let subscript = match subscript {
            Subscript::Value(_) => ir::Subscript::At(positions.start),
            Subscript::Range { .. } => ir::Subscript::Range(positions, 1),
        };
        Ok(Some((self.alias(whole, span)?, subscript)))
    }
}

/// Finds the symmetry of a part that was expanded for an unknown rank, and puts its regions back in their buffers.
/// `divided` has the lengths of the buffers of which blocks were picked, as they were then.
pub fn establish(part: &mut Schedule, group: Group, divided: &HashMap<BufferId, u64>) -> Option<Symmetry> {
    let mut symmetry = Symmetry { group, size: part.size, block_lengths: vec![None; part.buffers.len()] };
    for (&buffer, &length) in divided {
        // The scratch of called schedules grows with each call.
        (length == part.ranks[0].length(buffer)).then_some(())?;
        symmetry.block_lengths[buffer.index()] = Some(length / u64::from(part.size));
    }
    divide_copies(part, &mut symmetry);

    let moves_or_is_fixed = |region: Region| {
        region.is_empty()
            || region.buffer != without_alias(region.buffer)
            || symmetry.block_length(region.buffer).is_none()
    };
    let rank = &part.ranks[0];
    let ops = rank.ops().filter(|op| !symmetry.copies_all_blocks(part, &op.action));
    let regions = ops.flat_map(|op| op.action.accesses()).map(|(_, region)| region);
    regions.chain(rank.ensures.iter().flat_map(ir::Ensure::regions)).all(moves_or_is_fixed).then_some(())?;

    let restore = |region: Region| Region { buffer: without_alias(region.buffer), ..region };
    let rank = &mut part.ranks[0];
    rank.graph.node_weights_mut().for_each(|op| op.action.map_regions(|_, region| restore(region)));
    for ensure in &mut rank.ensures {
        (ensure.region, ensure.source) = (restore(ensure.region), restore(ensure.source));
    }
    symmetry.holds_for(part).then_some(symmetry)
}

/// Gives the same blocks to all buffers that are copied whole to or from one that has some.
fn divide_copies(part: &Schedule, symmetry: &mut Symmetry) {
    let whole_copies = Vec::from_iter(part.ranks[0].ops().filter_map(|op| match op.action {
        Action::Copy { from, to } if !from.is_empty() && from.len() == to.len() => {
            (part.is_whole_buffer(from) && part.is_whole_buffer(to)).then_some([from.buffer.index(), to.buffer.index()])
        }
        _ => None,
    }));
    let lengths = &mut symmetry.block_lengths;
    while let Some(&[a, b]) = whole_copies.iter().find(|&&[a, b]| lengths[a].is_some() != lengths[b].is_some()) {
        let length = lengths[a].or(lengths[b]);
        (lengths[a], lengths[b]) = (length, length);
    }
}
