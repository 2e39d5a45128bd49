//! Runs the nonblocking collectives of one communicator, on a group of goalc's that is theirs alone.
//!
//! All ranks must start their runs in one order. An operation that only moves data has two phases, as in `transfer`, and
//! its second starts when its envelopes have come. Later operations wait for that, but not for the data. No rank waits
//! for more than that all have started the earlier operations, which MPI allows.

use std::collections::VecDeque;
use std::rc::Rc;

use goalc::Result;
use goalc::collective::{Call, Edges};
use goalc::runtime::{Bind, Communicator, Detached, Plan};
use goalc::schedule::{Collective, ElementType, Layout};
use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::buffer::{Buffer, Staging, staging};
use crate::context::Planner;
use crate::envelope::{self, Capacity, Envelopes, Summary};
use crate::exchange::{Exchange, Pattern};
use crate::job::{Job, Staged};
use crate::log::{self, Reason};
use crate::operation::{Kind, Operation, Work};
use crate::reduction::Reduction;
use crate::stack::on_large_stack;
use crate::transfer::{self, Target, Transfer};

/// Plans of single messages and of patterns that are kept. All are dropped when there are more.
const MAX_PLANS: usize = 4096;

pub struct Queue {
    planner: Planner,
    /// Those that have not started.
    waiting: VecDeque<Operation>,
    /// The one whose envelopes are on their way, and that run.
    announcing: Option<(Started, Detached)>,
    /// Those whose last phase has started.
    running: Vec<Started>,
    outgoing: Envelopes,
    incoming: Envelopes,
    /// For each collective, with equal counts and in its `v` form.
    capacities: HashMap<(Collective, bool), Capacity>,
    /// The exchange of envelopes for each pattern.
    pattern_plans: HashMap<(u8, usize), Rc<(Edges, Plan)>>,
    /// By whether it is a send, its peer, its bytes and where those lie.
    message_plans: HashMap<(bool, usize, usize, Option<Layout>), Plan>,
}

/// An operation with its runs, and the memory that they use.
struct Started {
    operation: Operation,
    runs: SmallVec<[Detached; 1]>,
    job: Option<(Buffer, Staged)>,
    sources: Vec<Staging>,
    targets: Vec<Target>,
    is_truncated: bool,
}

fn or_fail<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| log::fail(error))
}

impl Queue {
    /// Collective, if there is a tuning file.
    pub fn new(world: &Communicator) -> Result<Self> {
        let (waiting, announcing, running, outgoing, incoming, capacities, pattern_plans, message_plans) =
            Default::default();
        let planner = Planner::new(world)?;
        Ok(Self { planner, waiting, announcing, running, outgoing, incoming, capacities, pattern_plans, message_plans })
    }

    pub fn world(&self) -> &Communicator {
        self.planner.collectives.communicator()
    }

    /// Roughly the bytes that its plans take.
    pub fn footprint(&self) -> u64 {
        let plans = self.message_plans.values().chain(self.pattern_plans.values().map(|entry| &entry.1));
        self.planner.collectives.footprint() + plans.map(Plan::footprint).sum::<u64>()
    }

    /// Says why all ranks leave a call to MPI, if they do. Only the sizes of reductions are known to all at this point.
    #[inline(always)]
    pub fn admit(&mut self, work: &Work) -> Result<(), Reason> {
        let Kind::Job(job, element, reduction) = &work.kind else { return Ok(()) };
        let shape = job.shape(*element, reduction.as_ref(), self.world().size());
        self.planner.admission.admit(shape, || Ok(()))
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.announcing.is_none()
    }

    /// Adds an operation, and starts its first messages unless it has to wait.
    #[inline]
    pub fn push(&mut self, mut operation: Operation) {
        if self.announcing.is_none() {
            return self.start(operation);
        }
        operation.waiter.outlive_call();
        self.waiting.push_back(operation);
    }

    /// Does all that can be done without waiting, and says whether that was anything.
    pub fn advance(&mut self) -> bool {
        let mut has_moved = or_fail(self.world().advance_detached());
        while let Some((started, envelopes)) = self.announcing.take_if(|(_, envelopes)| envelopes.has_finished()) {
            envelopes.end();
            self.start_second_phase(started);
            while self.announcing.is_none()
                && let Some(operation) = self.waiting.pop_front()
            {
                self.start(operation);
            }
            or_fail(self.world().advance_detached());
            has_moved = true;
        }
        for started in self.running.extract_if(.., |started| started.runs.iter().all(Detached::has_finished)) {
            started.finish();
            has_moved = true;
        }
        has_moved
    }

    #[inline]
    fn start(&mut self, operation: Operation) {
        let (runs, job, sources, targets) = Default::default();
        let mut started = Started { operation, runs, job, sources, targets, is_truncated: false };
        let envelopes = match &started.operation.work.kind {
            Kind::Job(job, element, reduction) => {
                let (run, staged) = self.start_job(job, *element, reduction.as_ref());
                started.job = Some((job.dst, staged));
                started.runs.extend(run);
                return self.finish_or_keep(started);
            }
            Kind::Transfer(transfer) => self.announce_transfer(transfer),
            Kind::Exchange(exchange) => self.announce_exchange(&exchange.clone(), &mut started),
        };
        let Some(envelopes) = envelopes else { return self.start_second_phase(started) };
        started.operation.waiter.outlive_call();
        self.announcing = Some((started, envelopes));
    }

    #[inline(always)]
    fn finish_or_keep(&mut self, mut started: Started) {
        if started.runs.is_empty() {
            return started.finish();
        }
        started.operation.waiter.outlive_call();
        self.running.push(started);
    }

    fn start_second_phase(&mut self, mut started: Started) {
        match &started.operation.work.kind {
            &Kind::Transfer(transfer) => self.move_blocks(&transfer, &mut started),
            Kind::Exchange(exchange) => self.receive_blocks(&exchange.clone(), &mut started),
            Kind::Job(..) => unreachable!("it has one phase"),
        }
        self.finish_or_keep(started);
    }

    /// The staged memory, and the reduction, must be kept until the run has ended.
    #[inline]
    fn start_job(&self, job: &Job, element: ElementType, reduction: Option<&Reduction>) -> (Option<Detached>, Staged) {
        let staged = job.stage(element);
        // SAFETY: the program leaves its buffers alone until its request is complete; the rest is this function's contract.
        (unsafe { job.with_call(element, reduction, &staged, |call| self.planner.start(call)) }, staged)
    }

    fn capacity(&mut self, transfer: &Transfer) -> &mut Capacity {
        let (collective, ranks) = (transfer.collective, self.world().size());
        self.capacities.entry((collective, transfer.is_varying)).or_insert_with(|| Capacity::new(collective, ranks))
    }

    fn announce_transfer(&mut self, transfer: &Transfer) -> Option<Detached> {
        let capacity = self.capacity(transfer).bytes;
        let (pattern, world) = (transfer.collective, self.planner.collectives.communicator());
        let envelopes = (&mut self.outgoing, &mut self.incoming);
        let call: Call =
            transfer.fill_envelopes(pattern, (world.rank(), world.size()), envelopes, capacity, transfer.summary());
        // SAFETY: the envelopes are not touched again until this run has ended.
        unsafe { self.planner.start(call) }
    }

    fn move_blocks(&mut self, transfer: &Transfer, started: &mut Started) {
        let largest = self.incoming.summary().largest;
        let capacity = self.capacity(transfer);
        let fits = largest <= capacity.bytes;
        capacity.follow(largest);
        if fits {
            started.is_truncated = !transfer.open_envelopes(&self.incoming);
            return;
        }
        let (job, target) = transfer::second_phase(self.world().size(), transfer, &self.incoming.block_sizes());
        let (run, staged) = self.start_job(&job, ElementType::U8, None);
        started.job = Some((job.dst, staged));
        started.targets.push(target);
        started.runs.extend(run);
    }

    fn pattern_plan(&mut self, pattern: &Pattern) -> Rc<(Edges, Plan)> {
        if self.pattern_plans.len() == MAX_PLANS {
            self.pattern_plans.clear();
        }
        let world = self.planner.collectives.communicator();
        let make = || {
            let edges = pattern.edges(world.rank(), world.size());
            let aggregated = match pattern {
                Pattern::Neighbours(neighbourhood) => neighbourhood.aggregated.clone(),
                _ => None,
            };
            let part = aggregated.map_or_else(|| world.direct_exchange(&edges, envelope::bytes_on_edges(world)), Ok);
            Rc::new((edges, or_fail(part.and_then(|part| world.trust(part)))))
        };
        self.pattern_plans.entry(pattern.key()).or_insert_with(|| on_large_stack(make)).clone()
    }

    /// Starts the envelopes. A block that does not fit its own follows at once, as its size is known here.
    fn announce_exchange(&mut self, exchange: &Exchange, started: &mut Started) -> Option<Detached> {
        let planned = self.pattern_plan(&exchange.pattern);
        let ((edges, plan), capacity) = (&*planned, envelope::capacity_on_edges(self.world()));
        self.outgoing.reshape(exchange.sent.len(), capacity);
        self.incoming.reshape(exchange.received.len(), capacity);
        for (edge, block) in exchange.sent.iter().enumerate() {
            let room = self.outgoing.address(edge, block.bytes, Summary::default());
            if block.bytes <= capacity {
                block.read_block(0, room);
            }
        }
        let bind = |bytes: &mut [u8], is_target| {
            // SAFETY: the envelopes are not touched again until this run has ended.
            unsafe { Bind::raw("", bytes.as_mut_ptr(), ElementType::U8, bytes.len(), is_target) }
        };
        let envelopes =
            or_fail(plan.start_detached([bind(self.outgoing.as_bytes(), false), bind(self.incoming.as_bytes(), true)]));
        for (block, &peer) in exchange.sent.iter().zip(&edges.destinations).filter(|(block, _)| block.bytes > capacity)
        {
            let memory = own_memory(block).filter(|_| !exchange.is_in_place).unwrap_or_else(|| {
                started.sources.push(block.stage());
                (started.sources.last_mut().expect("it was just added").as_mut_ptr().cast(), None)
            });
            // SAFETY: it is the program's block, or a copy that is kept until the run has ended.
            started.runs.extend(unsafe { self.start_message(true, peer, memory, block.bytes) });
        }
        envelopes
    }

    fn receive_blocks(&mut self, exchange: &Exchange, started: &mut Started) {
        let (planned, capacity) = (self.pattern_plan(&exchange.pattern), envelope::capacity_on_edges(self.world()));
        for (edge, (block, &peer)) in exchange.received.iter().zip(&planned.0.sources).enumerate() {
            let bytes = self.incoming.block_bytes(edge);
            if bytes <= capacity {
                started.is_truncated |= !block.write_block(0, self.incoming.data(edge));
                continue;
            }
            let fits = |(_, layout): &Memory| bytes == block.bytes || bytes < block.bytes && layout.is_none();
            let memory = own_memory(block).filter(fits).unwrap_or_else(|| {
                let mut staged = staging(bytes);
                let start = staged.as_mut_ptr().cast();
                started.targets.push(Target::staged(*block, vec![bytes], staged));
                (start, None)
            });
            // SAFETY: it is the program's block, or staging that is kept until the run has ended.
            started.runs.extend(unsafe { self.start_message(false, peer, memory, bytes) });
        }
    }

    /// # Safety
    /// The bytes must be valid, and left alone, until the run has ended.
    unsafe fn start_message(&mut self, is_send: bool, peer: usize, memory: Memory, bytes: usize) -> Option<Detached> {
        if self.message_plans.len() == MAX_PLANS {
            self.message_plans.clear();
        }
        let (world, (start, layout)) = (self.planner.collectives.communicator(), memory);
        let reach = layout.as_ref().map_or(bytes, |layout| layout.hull().end as usize);
        let plan = self.message_plans.entry((is_send, peer, bytes, layout)).or_insert_with_key(|(.., layout)| {
            on_large_stack(|| or_fail(world.message_plan(is_send, peer, bytes, layout.clone())))
        });
        // SAFETY: the caller promises it, and the plan touches no byte between those of the layout.
        or_fail(plan.start_detached([unsafe { Bind::raw("", start, ElementType::U8, reach, !is_send) }]))
    }
}

/// Where a message starts, and its layout if it is strided.
type Memory = (*mut u8, Option<Layout>);

/// A block's own memory, if a message can use that.
fn own_memory(block: &Buffer) -> Option<Memory> {
    let direct = block.direct(1).map(|range| (range.start, None));
    direct.or_else(|| block.strided().map(|(range, layout)| (range.start, Some(layout))))
}

impl Started {
    #[inline]
    fn finish(mut self) {
        self.runs.drain(..).for_each(Detached::end);
        if let Some((dst, staged)) = &self.job {
            staged.deliver(dst);
        }
        for target in self.targets {
            self.is_truncated |= !target.deliver();
        }
        // Freeing its datatypes calls MPI, which the program may end as soon as it has been told.
        drop(self.operation.work);
        self.operation.waiter.notify(self.is_truncated);
    }
}
