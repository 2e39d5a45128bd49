//! A transport that posts and completes transfers late, and in random order.

use fastrand::Rng;
use goalc_base::{Error, Result};

use crate::memory::Span;
use crate::transport::threads::Threads;
use crate::transport::{ControlMessage, Direction, Token, Transfer, Transport};

struct Shuffled {
    inner: Threads,
    rng: Rng,
    unposted: Vec<(Direction, u32, Transfer)>,
    unreported: Vec<Token>,
}

pub fn wrap(inner: Threads, rank: usize) -> Box<dyn Transport> {
    Box::new(Shuffled { inner, rng: Rng::with_seed(rank as u64), unposted: Vec::new(), unreported: Vec::new() })
}

fn draw<T>(rng: &mut Rng, from: &mut Vec<T>) -> Option<T> {
    (!from.is_empty() && rng.f64() < 0.4).then(|| from.swap_remove(rng.usize(0..from.len())))
}

impl Transport for Shuffled {
    fn post(&mut self, direction: Direction, peer: u32, transfer: Transfer) {
        self.unposted.push((direction, peer, transfer));
    }

    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()> {
        if let Some((direction, peer, transfer)) = draw(&mut self.rng, &mut self.unposted) {
            self.inner.post(direction, peer, transfer);
        }
        self.inner.poll(&mut self.unreported)?;
        done.extend(draw(&mut self.rng, &mut self.unreported));
        Ok(())
    }

    fn rings(&self, _: u32) -> Option<[Span; 2]> {
        None
    }

    fn id_space(&self) -> u32 {
        self.inner.id_space()
    }

    fn is_oversubscribed(&self) -> bool {
        true
    }

    fn reserve(&mut self, _: usize) {}

    fn on_stall(&mut self) -> Result<()> {
        self.inner.on_stall()
    }

    fn has_exited(&self, _: u32) -> bool {
        false
    }

    fn start_exchange(&mut self, messages: Vec<ControlMessage>) {
        self.inner.start_exchange(messages);
    }

    fn poll_exchange(&mut self) -> Result<Option<Vec<ControlMessage>>> {
        self.inner.poll_exchange()
    }

    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        self.inner.fail(error, add_waiting)
    }
}
