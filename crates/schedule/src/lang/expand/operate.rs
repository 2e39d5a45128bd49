//! The statements that add operations and `ensure`s to a rank.

use goalc_base::Result;
use goalc_base::digest;

use super::expander::Expander;
use super::value::Value;
use crate::ir::{self, ANY_SOURCE, ANY_TAG, Action, Exec, MAX_NUMBER, Message, Operand, Payload, Reduce, Region};
use crate::lang::syntax::ast::*;

/// A called schedule's tags are hashed into 2^30 values from this one on. It is above the tags that people write, and
/// the result fits the 32 bits that LogGOPSim has for a tag.
const FIRST_CALLEE_TAG: u64 = 1 << 31;
const CALLEE_TAG_BITS: u32 = 30;

impl Expander<'_> {
    pub fn operate(&mut self, operation: &Operation, is_labelled: bool, span: Span) -> Result<()> {
        let action = match operation {
            Operation::Call(call) => return self.call(call, span),
            Operation::Invoke { function, arguments } => return self.invoke(function, arguments, false).map(drop),
            Operation::Transfer(transfer) => match self.message(transfer)? {
                message if message.region().is_some_and(Region::is_empty) => return Ok(()),
                message if transfer.is_send => Action::Send(message),
                message => Action::Recv(message),
            },
            Operation::Copy { from, to } => Action::Copy { from: self.region(from)?, to: self.region(to)? },
            Operation::Reduce { op, first, second, into } => {
                let (op, first, into) = (self.reduction(&op.text, op.span)?, self.region(first)?, self.region(into)?);
                let (left, right) = match second {
                    Some(second) => (first, self.region(second)?),
                    None => (into, first),
                };
                Action::Reduce(Box::new(Reduce { op, left, right, into }))
            }
            Operation::Exec { kernel, operands, cost } => {
                let mut shapes = Vec::new();
                let operands =
                    operands.iter().enumerate().map(|(position, (access, expr))| match (access, self.eval(expr)?) {
                        (Some(access), value) => {
                            if let Value::View(view) = &value {
                                shapes.extend(Some((position, view.shape())).filter(|(_, shape)| shape.len() > 1));
                            }
                            Ok(Operand::Region(*access, self.region_of(&value, expr.span)?))
                        }
                        (None, Value::Integer(value)) => Ok(Operand::Integer(value)),
                        (None, Value::Real(bits)) => Ok(Operand::Real(bits)),
                        (None, other) => {
                            Err(self.mismatch(expr.span, "a number, or `in`, `out` or `inout` and a region", &other))
                        }
                    });
                let operands: Vec<_> = operands.collect::<Result<_>>()?;
                self.spend_operations(operands.len() as u64 / 2, span)?;
                let cost = cost.as_ref().map(|cost| self.bounded(cost, MAX_NUMBER, "a cost")).transpose()?;
                Action::Exec(Box::new(Exec { kernel: kernel.text.clone(), operands, cost, shapes }))
            }
            Operation::Calc { duration, units } => Action::Calc {
                nanoseconds: self.bounded(duration, MAX_NUMBER, "a duration")?,
                cpu: self.unit(&units.cpu)?,
            },
        };
        // A callee's two buffers may be one region.
        let is_in_place = self.module.members.is_some() && matches!(action, Action::Copy { from, to } if from == to);
        // With a label, even one that moves nothing can pass an order along.
        let moves_nothing = matches!(action, Action::Copy { .. } | Action::Reduce(_))
            && action.accesses().iter().all(|(_, region)| region.is_empty());
        if (moves_nothing || is_in_place) && !is_labelled { Ok(()) } else { self.emit(action, span) }
    }

    pub fn ensure(&mut self, ensure: &Ensure, span: Span) -> Result<()> {
        // Only the claims of the outermost schedule are proved: a callee's inputs are not what the run started with.
        if self.module.members.is_some() {
            return Ok(());
        }
        let region = self.region(&ensure.region)?;
        let owner = self.other_rank(&ensure.owner, "a rank")?;
        self.owner = Some(owner);
        let source = self.region(&ensure.source);
        self.owner = None;
        let source = source?;
        if !(region.is_empty() && source.is_empty()) {
            self.spend_operations(1, span)?;
            let (origin, rank) = (self.origin(span), self.current());
            rank.ensures.push(ir::Ensure { place: rank.len(), region, source, owner, origin });
        }
        Ok(())
    }

    fn unit(&mut self, number: &Option<Box<Expr>>) -> Result<u8> {
        number.as_ref().map_or(Ok(0), |number| Ok(self.bounded(number, u8::MAX.into(), "a cpu or nic")? as u8))
    }

    fn message(&mut self, transfer: &Transfer) -> Result<Message> {
        let payload = match transfer.is_classic {
            true => Payload::Bytes(self.bounded(&transfer.payload, MAX_NUMBER, "a size")?),
            false => Payload::Data(self.region(&transfer.payload)?),
        };
        let is_wildcard = |expr: &Expr| transfer.is_classic && matches!(expr.kind, ExprKind::Integer(-1));
        let tag = match &transfer.tag {
            Some(tag) if is_wildcard(tag) => ANY_TAG,
            Some(tag) => self.bounded(tag, MAX_NUMBER, "a tag")?,
            None => 0,
        };
        let peer = if is_wildcard(&transfer.peer) && !transfer.is_send {
            ANY_SOURCE
        } else {
            let peer = self.other_rank(&transfer.peer, "a peer")?;
            self.module.global(peer)
        };
        let tag = match self.module.tag_space {
            None => tag,
            Some(_) if peer == ANY_SOURCE || tag == ANY_TAG => {
                return Err(self.error(
                    transfer.peer.span,
                    "a called schedule cannot use wildcards: they would take its caller's messages",
                ));
            }
            Some(space) => FIRST_CALLEE_TAG + (digest(&(space, tag)) >> (u64::BITS - CALLEE_TAG_BITS)),
        };
        Ok(Message { payload, peer, tag, cpu: self.unit(&transfer.units.cpu)?, nic: self.unit(&transfer.units.nic)? })
    }
}
