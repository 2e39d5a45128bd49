//! Building a schedule from Rust.

use goalc_base::{Error, Result};

use super::{
    Access, Action, BufferId, ElementType, Ensure, Exec, MAX_AXES, MAX_NUMBER, MAX_RANKS, Message, Op, Operand, Order,
    Origin, Payload, Reduce, ReduceOp, Region, Role, Schedule, View,
};

/// Refuses a name that would not read back when the schedule is printed.
pub(super) fn check_name(name: &str) -> Result<(), String> {
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word || name.bytes().next().is_none_or(|first| first.is_ascii_digit()) {
        return Err(format!("{name:?} is not a name: use letters, digits and `_`"));
    }
    Ok(())
}

/// Refuses a shape that does not fit its region, and a number that GOAL cannot write.
pub(super) fn check_operands(exec: &Exec) -> Result<(), String> {
    for (position, shape) in &exec.shapes {
        let count = shape.iter().copied().fold(1, u64::saturating_mul);
        let fits = matches!(exec.operands.get(*position), Some(Operand::Region(_, region)) if region.len() == count);
        if !fits || !(2..=MAX_AXES).contains(&shape.len()) {
            return Err(format!("argument {position} of `{}` is not a region of the shape {shape:?}", exec.kernel));
        }
    }
    let is_finite = |operand: &Operand| !matches!(*operand, Operand::Real(bits) if !f64::from_bits(bits).is_finite());
    if exec.operands.iter().all(is_finite) {
        Ok(())
    } else {
        Err(format!("an argument of `{}` is not finite", exec.kernel))
    }
}

/// An operation that a [`Builder`] has added, for stating dependencies.
#[derive(Debug, Clone, Copy)]
pub struct Operation {
    rank: usize,
    /// An empty message is no operation at all.
    index: Option<u32>,
}

/// An argument of a kernel.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum Argument {
    /// A region that it reads.
    In(Region),
    /// A region that it overwrites.
    Out(Region),
    /// A region that it reads and writes.
    InOut(Region),
    /// An integer.
    Integer(i64),
    /// A finite floating-point number.
    Real(f64),
}

/// Builds what the statements of the same names would. As in GOAL, order follows from data flow.
///
/// Each method takes the rank that acts first. Mistakes are reported by [`Builder::finish`] or by the checks.
#[derive(Debug)]
pub struct Builder {
    schedule: Schedule,
    mistake: Option<String>,
}

impl Builder {
    /// Starts a schedule for all of `ranks` ranks.
    pub fn new(ranks: usize) -> Self {
        Self::holding(ranks, 0..ranks)
    }

    /// Starts one rank's part of a schedule. Operations of other ranks are ignored.
    pub fn for_rank(rank: usize, ranks: usize) -> Self {
        let mut builder = Self::holding(ranks, rank..rank.saturating_add(1));
        builder.checked_rank(rank);
        builder
    }

    fn holding(ranks: usize, held: std::ops::Range<usize>) -> Self {
        if !(1..=MAX_RANKS as usize).contains(&ranks) {
            let mistake = Some(format!("a schedule has 1 to {MAX_RANKS} ranks, not {ranks}"));
            return Self { schedule: Schedule::idle(1, 0..1), mistake };
        }
        Self { schedule: Schedule::idle(ranks as u32, held.map(|rank| rank as u32)), mistake: None }
    }

    /// Declares a buffer, with `length(rank)` elements on each rank that this builder holds.
    pub fn buffer(&mut self, name: &str, role: Role, element: ElementType, length: impl Fn(usize) -> u64) -> BufferId {
        self.check_name(name);
        if self.schedule.find_buffer(name).is_some() || ["rank", "num_ranks", "if"].contains(&name) {
            self.mistake.get_or_insert(format!("the buffer name `{name}` is taken"));
        }
        let id = self.schedule.add_buffer(name.to_owned(), role, element);
        self.schedule.ranks.iter_mut().for_each(|rank| rank.set_length(id, length(rank.id as usize)));
        id
    }

    /// The elements of a view, in its row-major order. The region belongs to this builder.
    pub fn region(&mut self, view: &View) -> Region {
        view.region(&mut self.schedule.layouts).unwrap_or_else(|error| {
            self.mistake.get_or_insert(error.message().to_owned());
            view.buffer().region(0..0)
        })
    }

    /// `send REGION to PEER tag TAG`
    pub fn send(&mut self, rank: usize, region: Region, peer: usize, tag: u32) -> Operation {
        self.message(rank, Action::Send, Payload::Data(region), peer, tag)
    }

    /// `recv REGION from PEER tag TAG`
    pub fn recv(&mut self, rank: usize, region: Region, peer: usize, tag: u32) -> Operation {
        self.message(rank, Action::Recv, Payload::Data(region), peer, tag)
    }

    /// `send 0b to PEER tag TAG`
    pub fn signal(&mut self, rank: usize, peer: usize, tag: u32) -> Operation {
        self.message(rank, Action::Send, Payload::Bytes(0), peer, tag)
    }

    /// `recv 0b from PEER tag TAG`
    pub fn await_signal(&mut self, rank: usize, peer: usize, tag: u32) -> Operation {
        self.message(rank, Action::Recv, Payload::Bytes(0), peer, tag)
    }

    /// `copy FROM to TO`
    pub fn copy(&mut self, rank: usize, from: Region, to: Region) -> Operation {
        self.add(rank, Action::Copy { from, to })
    }

    /// `reduce OP LEFT, RIGHT into INTO`
    pub fn reduce(&mut self, rank: usize, op: ReduceOp, left: Region, right: Region, into: Region) -> Operation {
        self.check_name(op.name());
        self.add(rank, Action::Reduce(Box::new(Reduce { op, left, right, into })))
    }

    /// `exec KERNEL(ARGUMENTS) cost NANOSECONDS`
    pub fn exec(&mut self, rank: usize, kernel: &str, arguments: &[Argument], nanoseconds: Option<u64>) -> Operation {
        self.check_name(kernel);
        let operands = arguments.iter().map(|argument| match *argument {
            Argument::In(region) => Operand::Region(Access::Read, region),
            Argument::Out(region) => Operand::Region(Access::Write, region),
            Argument::InOut(region) => Operand::Region(Access::Update, region),
            Argument::Integer(value) => Operand::Integer(value),
            Argument::Real(value) => Operand::Real(value.to_bits()),
        });
        let cost = nanoseconds.map(|cost| cost.min(MAX_NUMBER));
        let exec = Exec { kernel: kernel.into(), operands: operands.collect(), cost, shapes: Vec::new() };
        if let Err(mistake) = check_operands(&exec) {
            self.mistake.get_or_insert(mistake);
        }
        self.add(rank, Action::Exec(Box::new(exec)))
    }

    /// Makes a kernel see the region that is its argument number `position` in a shape, and not along one axis.
    pub fn shape(&mut self, kernel: Operation, position: usize, shape: &[u64]) {
        let (Some(rank), Some(index)) = (self.schedule.rank_mut(kernel.rank as u32), kernel.index) else { return };
        let result = match rank.graph.node_weight_mut(super::node(index)).map(|op| &mut op.action) {
            Some(Action::Exec(exec)) => {
                exec.shapes.retain(|(shaped, _)| *shaped != position);
                exec.shapes.extend((shape.len() > 1).then(|| (position, shape.to_vec())));
                exec.shapes.sort_unstable();
                check_operands(exec)
            }
            _ => Err("only the arguments of a kernel have shapes".to_owned()),
        };
        if let Err(mistake) = result {
            self.mistake.get_or_insert(mistake);
        }
    }

    /// `ensure REGION == SOURCE of OWNER`, after the operations that the rank has so far.
    pub fn ensure(&mut self, rank: usize, region: Region, source: Region, owner: usize) {
        self.check_regions([region, source]);
        let (id, owner) = (self.checked_rank(rank), self.checked_rank(owner));
        if let Some(held) = self.schedule.rank_mut(id).filter(|_| !(region.is_empty() && source.is_empty())) {
            let origin = Origin { offset: held.len(), scope: Origin::NO_SCOPE };
            held.ensures.push(Ensure { place: held.len(), region, source, owner, origin });
        }
    }

    /// `later` starts after `earlier` has finished.
    pub fn requires(&mut self, later: Operation, earlier: Operation) {
        self.order(later, earlier, Order::Requires);
    }

    /// `later` starts after `earlier` has started.
    pub fn irequires(&mut self, later: Operation, earlier: Operation) {
        self.order(later, earlier, Order::IRequires);
    }

    /// Derives the dependencies that follow from data flow.
    pub fn finish(mut self) -> Result<Schedule> {
        match self.mistake {
            Some(mistake) => Err(Error::rejected(mistake)),
            None => self.schedule.link().map(|()| self.schedule),
        }
    }

    fn check_name(&mut self, name: &str) {
        if let Err(mistake) = check_name(name) {
            self.mistake.get_or_insert(mistake);
        }
    }

    fn checked_rank(&mut self, rank: usize) -> u32 {
        if rank >= self.schedule.num_ranks() {
            self.mistake.get_or_insert(format!("there is no rank {rank} among {}", self.schedule.size));
        }
        rank as u32
    }

    fn message(
        &mut self,
        rank: usize,
        kind: fn(Message) -> Action,
        payload: Payload,
        peer: usize,
        tag: u32,
    ) -> Operation {
        let message = Message::new(payload, self.checked_rank(peer), tag.into());
        if message.region().is_some_and(Region::is_empty) {
            return Operation { rank, index: None };
        }
        self.add(rank, kind(message))
    }

    fn check_regions(&mut self, regions: impl IntoIterator<Item = Region>) {
        let Schedule { buffers, layouts, .. } = &self.schedule;
        if regions.into_iter().any(|region| region.buffer.index() >= buffers.len() || !layouts.has(region)) {
            self.mistake.get_or_insert("a region names a buffer of another schedule".to_owned());
        }
    }

    fn add(&mut self, rank: usize, action: Action) -> Operation {
        self.check_regions(action.accesses().into_iter().map(|(_, region)| region));
        let id = self.checked_rank(rank);
        let push = |held: &mut super::Rank| {
            held.push(Op { action, origin: Origin { offset: held.len(), scope: Origin::NO_SCOPE } })
        };
        Operation { rank, index: self.schedule.rank_mut(id).map(push) }
    }

    fn order(&mut self, later: Operation, earlier: Operation, order: Order) {
        if later.rank != earlier.rank {
            let mistake = format!("an operation of rank {} cannot require one of rank {}", later.rank, earlier.rank);
            self.mistake.get_or_insert(mistake);
        } else if let (Some(from), Some(to)) = (earlier.index, later.index) {
            match self.schedule.rank_mut(later.rank as u32).filter(|rank| from.max(to) < rank.len()) {
                Some(rank) => rank.order(from, to, order),
                None => {
                    _ = self.mistake.get_or_insert("a dependency names an operation of another schedule".to_owned())
                }
            }
        }
    }
}
