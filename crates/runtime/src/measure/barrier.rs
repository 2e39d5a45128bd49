//! The barrier from which measurements start.

use goalc_base::Result;
use goalc_schedule::ir::Builder;

use crate::communicator::Communicator;
use crate::plan::Plan;

/// A dissemination barrier (Hensgen, Finkel and Manber, 1988): in round k, each rank signals the one 2^k further on.
pub fn barrier(communicator: &Communicator) -> Result<Plan> {
    let (rank, size) = (communicator.rank(), communicator.size());
    let mut builder = Builder::for_rank(rank, size);
    let mut received = Vec::new();
    for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
        let signal = builder.signal(rank, (rank + distance) % size, 0);
        for &earlier in &received {
            builder.requires(signal, earlier);
        }
        received.push(builder.await_signal(rank, (rank + size - distance) % size, 0));
    }
    communicator.trust(builder.finish()?)
}
