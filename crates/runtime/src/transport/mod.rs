//! How ranks reach each other.
//!
//! A [`Transport`] joins the ranks of one communicator: `threads` those of one process, and `mpi` those of an MPI job. It
//! carries the messages of schedules, and the control messages by which the ranks load them. For a peer that shares
//! memory it hands out two `ring`s instead, and the scheduler sends through a `channel` on them without calling it.

pub mod bell;
pub mod channel;
#[cfg(feature = "mpi")]
pub mod mpi;
#[cfg(feature = "mpi")]
pub mod mpi_domain;
#[cfg(feature = "mpi")]
pub mod mpi_finalize;
mod ring;
mod route_choice;
#[cfg(feature = "mpi")]
mod shared_segment;
pub mod shutdown;
mod single_copy;
pub mod threads;

use goalc_base::{Error, Result};

use crate::memory::Span;
use bell::Bell;

/// Which end of a message this rank is. It also indexes what is kept for each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    Send,
    Receive,
}

/// Names a transfer when it finishes: the step of the run that started it.
#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub run: u32,
    pub step: u32,
}

/// One end of a message.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub token: Token,
    /// The same at both ends, and unique among the live messages from that sender to that receiver.
    pub id: u32,
    pub data: Span,
}

/// Bytes outside any schedule, with the rank that they are for, or that they came from.
pub type ControlMessage = (usize, Vec<u8>);

/// No method blocks.
pub trait Transport: Send {
    /// The outward and the inward ring, if messages to that peer go through shared memory.
    fn rings(&self, peer: u32) -> Option<[Span; 2]>;

    /// What wakes a rank, if ranks park while they wait. The transport rings it for all that does not go through rings.
    fn bell(&self, _rank: u32) -> Option<Bell> {
        None
    }

    /// Whether ranks are processes. A failed thread returns its buffers, so no other thread may be copying from them.
    fn has_processes(&self) -> bool {
        false
    }

    /// How many ids it can tell apart: a power of two.
    fn id_space(&self) -> u32;

    /// Whether ranks outnumber processors here, so that a waiting rank should give its own up at once.
    fn is_oversubscribed(&self) -> bool;

    /// Makes room for that many transfers at once.
    fn reserve(&mut self, transfers: usize);

    /// Starts a transfer with a peer that has no rings.
    fn post(&mut self, direction: Direction, peer: u32, transfer: Transfer);

    /// Adds the transfers that have finished to `done`.
    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()>;

    /// Called now and then while nothing moves. Fails if another rank has.
    fn on_stall(&mut self) -> Result<()>;

    /// Called at the end of every wait, however short it was. Says whether it is time for [`Transport::on_stall`].
    fn count_wait(&mut self) -> bool {
        false
    }

    /// Whether a peer is known to have ended.
    fn has_exited(&self, peer: u32) -> bool;

    /// Starts an exchange, in which all ranks take part and none knows who will send to it.
    fn start_exchange(&mut self, messages: Vec<ControlMessage>);

    /// The messages for this rank, once the exchange is over.
    fn poll_exchange(&mut self) -> Result<Option<Vec<ControlMessage>>>;

    /// Ends the job, adding what this rank waited for to the error. If it returns, it touches no transfer again.
    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error;
}
