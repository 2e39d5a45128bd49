//! How ranks reach each other.

pub mod channel;
#[cfg(feature = "mpi")]
pub mod mpi;
#[cfg(feature = "mpi")]
pub mod mpi_domain;
pub mod ring;
#[cfg(feature = "mpi")]
mod shared_segment;
pub mod threads;

use goalc_base::{Error, Result};

use crate::execute::executable::Way;
use crate::memory::Span;

/// A step of a live run.
#[derive(Debug, Clone, Copy)]
pub struct Token {
    pub run: u32,
    pub step: u32,
}

/// One end of a message. Its id is the same at both ends, and unique among the live messages of that lane.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub token: Token,
    pub id: u32,
    pub data: Span,
}

/// Bytes for, or from, a rank.
pub type Letter = (usize, Vec<u8>);

pub trait Transport: Send {
    /// The outward and the inward ring, if messages to that peer go through shared memory.
    fn rings(&self, peer: u32) -> Option<[Span; 2]>;

    /// How many ids it can tell apart: a power of two.
    fn id_space(&self) -> u32;

    /// Whether ranks outnumber processors here, so that a waiting rank should give its own up at once.
    fn is_crowded(&self) -> bool;

    /// Makes room for that many transfers at once.
    fn reserve(&mut self, transfers: usize);

    /// Starts a transfer with a peer that has no rings.
    fn post(&mut self, way: Way, peer: u32, transfer: Transfer);

    /// Adds the transfers that have finished to `done`.
    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()>;

    /// Called now and then during a wait. Fails if another rank has.
    fn attend(&mut self) -> Result<()>;

    /// Called at the end of every wait, however short it was.
    fn after_wait(&mut self) {}

    /// Whether a peer is known to have ended.
    fn has_left(&self, peer: u32) -> bool;

    /// Starts an exchange, in which all ranks take part and none knows who will write to it.
    fn send_letters(&mut self, letters: Vec<Letter>);

    /// The letters for this rank, once the exchange is over.
    fn collect_letters(&mut self) -> Result<Option<Vec<Letter>>>;

    /// Ends the job, adding what this rank waited for to the error. If it returns, it touches no transfer again.
    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error;
}
