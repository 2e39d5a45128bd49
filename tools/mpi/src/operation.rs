//! A collective that outlives the call that asked for it.

use std::sync::Arc;

use goalc::schedule::ElementType;

use crate::buffer::Retained;
use crate::exchange::Exchange;
use crate::job::Job;
use crate::log::Reason;
use crate::reduction::{self, Reduction};
use crate::request::Waiter;
use crate::transfer::Transfer;

#[derive(Clone)]
pub enum Kind {
    /// A reduction or a barrier, on whose sizes all ranks agree.
    Job(Job, ElementType, Option<Reduction>),
    Transfer(Transfer),
    Exchange(Arc<Exchange>),
}

/// What is to be done. A persistent request keeps it, and submits a clone at each start.
#[derive(Clone)]
pub struct Work {
    pub kind: Kind,
    /// What its buffers refer to.
    _retained: Option<Arc<Retained>>,
}

pub struct Operation {
    pub work: Work,
    pub waiter: Waiter,
}

/// What `arguments` makes of a call.
pub trait IntoWork {
    /// Takes copies of what the program may free once its call has returned, or says why all ranks leave it to MPI.
    fn into_work(self) -> Result<Work, Reason>;
}

impl Work {
    #[inline(always)]
    fn new(kind: Kind, retained: Retained) -> Self {
        Self { kind, _retained: (!retained.is_empty()).then(|| Arc::new(retained)) }
    }
}

impl IntoWork for Job {
    #[inline(always)]
    fn into_work(mut self) -> Result<Work, Reason> {
        let found = self.op.map(|op| reduction::of(op, self.src.as_ref().unwrap_or(&self.dst))).transpose()?;
        let (element, reduction) = found.map_or((ElementType::U8, None), |(element, op)| (element, Some(op)));
        if self.op.is_some() && self.bytes == 0 {
            return Err(Reason::Empty);
        } else if reduction.as_ref().is_some_and(Reduction::is_users) {
            // The program may free it meanwhile, and MPI has no call that would keep it alive.
            return Err(Reason::Reduction);
        }
        let mut retained = Retained::default();
        self.src.iter_mut().chain([&mut self.dst]).for_each(|buffer| retained.keep(buffer));
        Ok(Work::new(Kind::Job(self, element, reduction), retained))
    }
}

impl IntoWork for Transfer {
    fn into_work(mut self) -> Result<Work, Reason> {
        if let Some(exchange) = Exchange::of(&self) {
            return exchange.into_work();
        }
        let mut retained = Retained::default();
        self.sent.iter_mut().chain(&mut self.received).for_each(|buffer| retained.keep(buffer));
        Ok(Work::new(Kind::Transfer(self), retained))
    }
}

impl IntoWork for Exchange {
    #[expect(clippy::arc_with_non_send_sync, reason = "the progress thread may drop the last clone")]
    fn into_work(mut self) -> Result<Work, Reason> {
        let mut retained = Retained::default();
        self.sent.iter_mut().chain(&mut self.received).for_each(|buffer| retained.keep(buffer));
        Ok(Work::new(Kind::Exchange(Arc::new(self)), retained))
    }
}
