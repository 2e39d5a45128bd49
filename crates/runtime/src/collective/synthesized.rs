//! Schedules for a machine that has a topology. The simulator chooses among synthesised ones and the library's.
//!
//! Every rank searches on its own and finds the same. A search takes much longer than planning, so its result is kept
//! for all calls of about that size.

use std::cell::RefCell;
use std::collections::BTreeMap;

use goalc_base::Result;
use goalc_schedule::ir::{Collective, ElementType, Schedule, Slot};
use goalc_schedule::passes;
use goalc_schedule::synthesis::{Design, Effort, Request, search};

use super::choice::SMALLEST_SEGMENT;
use super::key::Key;
use crate::communicator::Communicator;

/// Each rank builds and proves the schedule of all, which grows as the square of their number.
const MAX_RANKS: usize = 128;
/// Designs that are kept, of up to a few hundred KiB each. Past this, all are forgotten.
const MAX_DESIGNS: usize = 256;
/// Segments that one rank may have to handle in a call, which bounds the size of its plan.
const MAX_SEGMENTS: u64 = 16_384;

/// The designs that have been found, by collective, root and the logarithm of the bytes in the count.
#[derive(Default)]
pub struct Designs(RefCell<BTreeMap<(Collective, usize, u32), Design>>);

impl Designs {
    /// The design for a call, unless there is no topology or the call cannot be synthesised.
    pub fn find(&self, communicator: &Communicator, key: &Key) -> Result<Option<Design>> {
        let request = request(communicator, key);
        let bytes = request.count * request.element.size() as u64;
        let applies = communicator.machine().topology.is_some()
            && (2..=MAX_RANKS).contains(&communicator.size())
            && Request::COLLECTIVES.contains(&request.collective)
            && key.has_equal_counts()
            && (key.shape.commutes || !key.takes(Slot::Op));
        let Some(size_class) = bytes.checked_ilog2().filter(|_| applies) else { return Ok(None) };
        let class = (request.collective, request.root, size_class);
        let mut designs = self.0.borrow_mut();
        if !designs.contains_key(&class) {
            if designs.len() == MAX_DESIGNS {
                designs.clear();
            }
            // Ranks may have forgotten different designs, so one must not depend on which call came first.
            let mut typical = Request::new(request.collective);
            (typical.count, typical.element, typical.root) = (1 << size_class, ElementType::U8, request.root);
            designs.insert(class, search(&typical, communicator.machine(), Effort::Quick)?);
        }
        Ok(designs.get(&class).cloned())
    }
}

fn request(communicator: &Communicator, key: &Key) -> Request {
    let mut request = Request::new(key.shape.collective);
    request.count = key.count(communicator) as u64;
    request.element = key.shape.element;
    request.op = key.shape.op.clone();
    request.root = if key.takes(Slot::Root) { key.shape.root } else { 0 };
    request
}

/// Every rank's operations for a call, proved.
pub fn instantiate(communicator: &Communicator, design: &Design, key: &Key) -> Result<Schedule> {
    design.schedule(&request(communicator, key)).map(|(whole, _)| whole)
}

/// This rank's part. Between hosts its messages are cut to the eager limit, since a real handshake waits behind the data
/// that comes the other way.
pub fn own_part(communicator: &Communicator, whole: &Schedule) -> Result<Schedule> {
    let mut own = communicator.own_part(whole)?;
    if communicator.hosts().num_hosts() > 1 {
        let least = (2 * whole.totals().bytes / communicator.size() as u64 / MAX_SEGMENTS).next_power_of_two();
        passes::cut(&mut own, communicator.uniform_machine().network.eager_limit.max(least).max(SMALLEST_SEGMENT))?;
    }
    Ok(own)
}
