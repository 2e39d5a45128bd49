//! The schedule itself: its buffers, its ranks and its claim, with the queries that every stage needs.

use goalc_base::element::ElementType;
use serde::Serialize;

use super::{
    Action, Buffer, BufferId, Claim, Collective, Ensure, Layouts, Message, Op, Origins, Payload, Rank, Region, Role,
    Symmetry, node,
};

/// Totals over all the ranks of a schedule.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Totals {
    /// How many ranks take part.
    pub ranks: usize,
    /// Sends, receives and local operations.
    pub operations: u64,
    /// Sends.
    pub messages: u64,
    /// Bytes sent.
    pub bytes: u64,
    /// Dependencies, stated and derived from data flow.
    pub dependencies: u64,
    /// Bytes of scratch buffers.
    pub scratch_bytes: u64,
}

impl std::fmt::Display for Totals {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} ranks, {} operations, {} messages, {} bytes",
            self.ranks, self.operations, self.messages, self.bytes
        )
    }
}

/// An instantiated schedule, with fixed sizes and peers: either all its ranks, or one rank's part.
///
/// `Display` prints it as GOAL, which parses back to an equal schedule. `Deserialize` refuses what a
/// [`Builder`](crate::ir::Builder) would, and derives the data dependencies again.
#[derive(Debug, Clone)]
pub struct Schedule {
    #[doc(hidden)]
    pub size: u32,
    #[doc(hidden)]
    pub buffers: Vec<Buffer>,
    #[doc(hidden)]
    pub layouts: Layouts,
    #[doc(hidden)]
    pub ranks: Vec<Rank>,
    #[doc(hidden)]
    pub claim: Option<Claim>,
    #[doc(hidden)]
    pub origins: Origins,
    /// A digest of the text and shared parameters, on which the parts of one schedule agree.
    #[doc(hidden)]
    pub recipe: u64,
    /// How the ranks that it holds stand for the others, in a [`Representative`](crate::symmetry::Representative).
    #[doc(hidden)]
    pub symmetry: Option<Symmetry>,
}

/// An operation of a whole schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(hidden)]
pub struct OpId {
    pub rank: u32,
    pub index: u32,
}

impl Schedule {
    /// The given ranks of a schedule for `size` ranks, with nothing to do yet.
    #[doc(hidden)]
    pub fn idle(size: u32, ranks: impl Iterator<Item = u32>) -> Self {
        let ranks = ranks.map(Rank::new).collect();
        Self {
            size,
            buffers: Vec::new(),
            layouts: Layouts::default(),
            ranks,
            claim: None,
            origins: Origins::default(),
            recipe: 0,
            symmetry: None,
        }
    }

    /// How many ranks take part.
    pub fn num_ranks(&self) -> usize {
        self.size as usize
    }

    /// The buffers, in the order of their declaration.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// The number of elements that `rank` has in the named buffer, if this schedule holds both.
    pub fn length(&self, buffer: &str, rank: usize) -> Option<u64> {
        let rank = self.rank(u32::try_from(rank).ok()?)?;
        Some(rank.length(self.find_buffer(buffer)?))
    }

    /// The collective that the schedule claims to implement.
    pub fn implements(&self) -> Option<Collective> {
        self.claim.as_ref().map(|claim| claim.collective)
    }

    /// Counts operations, messages and bytes.
    pub fn totals(&self) -> Totals {
        let mut totals = Totals { ranks: self.num_ranks(), ..Totals::default() };
        for rank in &self.ranks {
            totals.operations += rank.graph.node_count() as u64;
            totals.dependencies += rank.graph.edge_count() as u64;
            totals.scratch_bytes = totals.scratch_bytes.saturating_add(self.scratch_bytes(rank));
            for op in rank.ops() {
                if let Action::Send(message) = &op.action {
                    totals.messages += 1;
                    totals.bytes = totals.bytes.saturating_add(self.message_bytes(message));
                }
            }
        }
        let Totals { operations, messages, bytes, dependencies, scratch_bytes, .. } = &mut totals;
        for total in [operations, messages, bytes, dependencies, scratch_bytes] {
            *total = total.saturating_mul(self.multiplicity());
        }
        totals
    }

    pub(crate) fn scratch_bytes(&self, rank: &Rank) -> u64 {
        let scratch = self.buffer_ids().filter(|&id| self.buffer(id).role == Role::Scratch);
        scratch.map(|id| self.bytes(id.region(0..rank.length(id)))).fold(0, u64::saturating_add)
    }

    #[doc(hidden)]
    pub fn is_whole(&self) -> bool {
        self.ranks.len() == self.size as usize
    }

    pub(super) fn position(&self, rank: u32) -> Option<usize> {
        if self.is_whole() { Some(rank as usize) } else { self.ranks.iter().position(|held| held.id == rank) }
    }

    pub(crate) fn rank(&self, rank: u32) -> Option<&Rank> {
        self.ranks.get(self.position(rank)?)
    }

    pub(crate) fn rank_mut(&mut self, rank: u32) -> Option<&mut Rank> {
        self.position(rank).and_then(|position| self.ranks.get_mut(position))
    }

    #[doc(hidden)]
    pub fn op(&self, id: OpId) -> &Op {
        &self.ranks[(id.rank - self.ranks[0].id) as usize].graph[node(id.index)]
    }

    pub(crate) fn action_mut(&mut self, id: OpId) -> &mut Action {
        let position = (id.rank - self.ranks[0].id) as usize;
        &mut self.ranks[position].graph[node(id.index)].action
    }

    #[doc(hidden)]
    pub fn num_operations(&self) -> u64 {
        self.ranks.iter().map(|rank| u64::from(rank.len())).sum()
    }

    #[doc(hidden)]
    pub fn ops(&self) -> impl Iterator<Item = (OpId, &Op)> {
        self.ranks.iter().flat_map(|rank| rank.ops().zip(0..).map(|(op, index)| (OpId { rank: rank.id, index }, op)))
    }

    #[doc(hidden)]
    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.index()]
    }

    #[doc(hidden)]
    pub fn buffer_ids(&self) -> impl Iterator<Item = BufferId> + use<> {
        (0..self.buffers.len()).map(BufferId::new)
    }

    #[doc(hidden)]
    pub fn find_buffer(&self, name: &str) -> Option<BufferId> {
        self.buffers.iter().position(|buffer| buffer.name == name).map(BufferId::new)
    }

    /// Declares a buffer that is empty on every rank.
    #[doc(hidden)]
    pub fn add_buffer(&mut self, name: String, role: Role, element: ElementType) -> BufferId {
        self.buffers.push(Buffer { name, role, element, row_shape: Vec::new() });
        BufferId::new(self.buffers.len() - 1)
    }

    /// Takes fresh scratch on one rank, from a buffer that the compiler keeps for each purpose and type.
    #[doc(hidden)]
    pub fn allocate(&mut self, rank: u32, purpose: &str, element: ElementType, length: u64) -> Region {
        let mut name = format!("_{purpose}_{element}");
        let fits =
            |buffer: &Buffer| buffer.role == Role::Scratch && buffer.element == element && buffer.row_shape.is_empty();
        let id = loop {
            match self.find_buffer(&name) {
                None => break self.add_buffer(name, Role::Scratch, element),
                Some(id) if fits(self.buffer(id)) => break id,
                Some(_) => name.push('_'),
            }
        };
        let rank = self.rank_mut(rank).expect("scratch is taken on a rank that the schedule holds");
        let start = rank.length(id);
        let end = start.saturating_add(length);
        rank.set_length(id, end);
        id.region(start..end)
    }

    #[doc(hidden)]
    pub fn bytes(&self, region: Region) -> u64 {
        region.len().saturating_mul(self.buffer(region.buffer).element.size() as u64)
    }

    #[doc(hidden)]
    pub fn message_bytes(&self, message: &Message) -> u64 {
        match message.payload {
            Payload::Data(region) => self.bytes(region),
            Payload::Bytes(bytes) => bytes,
        }
    }

    /// Derives every rank's data dependencies anew.
    #[doc(hidden)]
    pub fn link(&mut self) -> goalc_base::Result<()> {
        self.ranks.iter_mut().try_for_each(|rank| rank.link(&self.buffers, &self.layouts))
    }
}

/// Equal schedules have the same buffers, claims, operations and dependencies, wherever they came from.
impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        // The two may number their layouts differently, and express the same elements by different ones.
        let mut layouts = self.layouts.clone();
        let mut are_same = |own: Region, region: Region| {
            let adopted = layouts.adopt(&other.layouts, region);
            layouts.are_same(own, adopted)
        };
        let mut same = |(a, b): (&Rank, &Rank)| {
            let same_action = |(own, op): (&Op, &Op)| {
                let mut own_regions = own.action.accesses().into_iter().map(|(_, region)| region);
                let (mut action, mut has_same_regions) = (op.action.clone(), true);
                action.map_regions(|_, region| {
                    let own = own_regions.next();
                    has_same_regions &= own.is_some_and(|own| are_same(own, region));
                    own.unwrap_or(region)
                });
                has_same_regions && own.action == action
            };
            let same_actions = a.len() == b.len() && a.ops().zip(b.ops()).all(same_action);
            let claimed = |ensure: &Ensure, rank: &Rank| (ensure.place.min(rank.len()), ensure.owner);
            let same_ensure = |(own, ensure): (&Ensure, &Ensure)| {
                claimed(own, a) == claimed(ensure, b)
                    && are_same(own.region, ensure.region)
                    && are_same(own.source, ensure.source)
            };
            a.id == b.id
                && self.buffer_ids().all(|id| a.length(id) == b.length(id))
                && same_actions
                && a.stated().eq(b.stated())
                && a.ensures.len() == b.ensures.len()
                && a.ensures.iter().zip(&b.ensures).all(same_ensure)
        };
        (self.size, &self.buffers, &self.claim) == (other.size, &other.buffers, &other.claim)
            && self.ranks.len() == other.ranks.len()
            && self.ranks.iter().zip(&other.ranks).all(&mut same)
    }
}
