//! A transport that posts and completes transfers late, and in random order.

use fastrand::Rng;
use goalc_base::{Error, Result};

use crate::execute::executable::Way;
use crate::memory::Span;
use crate::transport::threads::Threads;
use crate::transport::{Letter, Token, Transfer, Transport};

struct Shuffled {
    inner: Threads,
    rng: Rng,
    unposted: Vec<(Way, u32, Transfer)>,
    unreported: Vec<Token>,
}

pub fn wrap(inner: Threads, rank: usize) -> Box<dyn Transport> {
    Box::new(Shuffled { inner, rng: Rng::with_seed(rank as u64), unposted: Vec::new(), unreported: Vec::new() })
}

fn draw<T>(rng: &mut Rng, from: &mut Vec<T>) -> Option<T> {
    (!from.is_empty() && rng.f64() < 0.4).then(|| from.swap_remove(rng.usize(0..from.len())))
}

impl Transport for Shuffled {
    fn post(&mut self, way: Way, peer: u32, transfer: Transfer) {
        self.unposted.push((way, peer, transfer));
    }

    fn poll(&mut self, done: &mut Vec<Token>) -> Result<()> {
        if let Some((way, peer, transfer)) = draw(&mut self.rng, &mut self.unposted) {
            self.inner.post(way, peer, transfer);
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

    fn is_crowded(&self) -> bool {
        true
    }

    fn reserve(&mut self, _: usize) {}

    fn attend(&mut self) -> Result<()> {
        self.inner.attend()
    }

    fn has_left(&self, _: u32) -> bool {
        false
    }

    fn send_letters(&mut self, letters: Vec<Letter>) {
        self.inner.send_letters(letters);
    }

    fn collect_letters(&mut self) -> Result<Option<Vec<Letter>>> {
        self.inner.collect_letters()
    }

    fn fail(&mut self, error: Error, add_waiting: &dyn Fn(Error) -> Error) -> Error {
        self.inner.fail(error, add_waiting)
    }
}
