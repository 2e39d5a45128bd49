//! Schedules through `serde`.
//!
//! Serialised data may have been edited, but the runtime's memory safety rests on a schedule's data dependencies, and
//! every stage indexes by its ranks and buffers. So `Deserialize` validates the schedule, and derives those
//! dependencies again.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::builder::{check_name, check_operands};
use super::{
    ANY_SOURCE, ANY_TAG, Action, Buffer, BufferId, Claim, Layout, Layouts, MAX_NUMBER, MAX_RANKS, Message, Origin,
    Origins, Payload, Rank, ReduceOp, Region, Schedule, Slot, Symmetry,
};

#[derive(Serialize, Deserialize)]
#[serde(remote = "Schedule")]
struct Fields {
    size: u32,
    buffers: Vec<Buffer>,
    #[serde(default)]
    layouts: Layouts,
    ranks: Vec<Rank>,
    claim: Option<Claim>,
    origins: Origins,
    recipe: u64,
    #[serde(skip)]
    symmetry: Option<Symmetry>,
}

/// A schedule that is deserialised exactly as it was serialised. It is only for what the ranks of a job send each other.
#[derive(Serialize, Deserialize)]
pub struct Verbatim(#[serde(with = "Fields")] pub Schedule);

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Fields::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut schedule = Fields::deserialize(deserializer)?;
        schedule.validate().map_err(D::Error::custom)?;
        schedule.link().map_err(D::Error::custom)?;
        Ok(schedule)
    }
}

impl Schedule {
    /// Checks what the language and the builder ensure by construction. The rest is left to `check`, as it is for them.
    fn validate(&self) -> Result<(), String> {
        self.validate_ranks()?;
        let mut names = hashbrown::HashSet::new();
        for Buffer { name, .. } in &self.buffers {
            check_name(name)?;
            if !names.insert(name) || ["num_ranks", "if"].contains(&name.as_str()) {
                return Err(format!("the buffer name `{name}` is taken"));
            }
        }
        self.validate_layouts()?;
        for (number, &(parent, _)) in self.origins.scopes.iter().enumerate() {
            if parent != Origin::NO_SCOPE && parent as usize >= number {
                return Err(format!("scope {number} does not come after its parent"));
            }
        }
        for (id, op) in self.ops() {
            (self.validate_origin(op.origin).and_then(|()| self.validate_action(&op.action)))
                .map_err(|cause| format!("operation {} of rank {}: {cause}", id.index, id.rank))?;
        }
        for rank in &self.ranks {
            self.validate_ensures(rank).map_err(|cause| format!("an `ensure` of rank {}: {cause}", rank.id))?;
        }
        match &self.claim {
            Some(claim) => self.validate_claim(claim).map_err(|cause| format!("the claim: {cause}")),
            None => Ok(()),
        }
    }

    fn validate_layouts(&self) -> Result<(), String> {
        for (id, buffer) in self.buffer_ids().zip(&self.buffers) {
            let row = Layout::dense(0, &[&[1], &buffer.row_shape[..]].concat());
            row.check_limits()?;
            if row.is_empty() || self.ranks.iter().any(|rank| !rank.length(id).is_multiple_of(row.len())) {
                return Err(format!("`{}` does not consist of rows of the shape {:?}", buffer.name, buffer.row_shape));
            }
        }
        self.layouts.all().iter().try_for_each(|layout| {
            layout.check_limits()?;
            let is_simple = !layout.is_empty() && !layout.is_contiguous() && **layout == layout.simplified();
            if is_simple { Ok(()) } else { Err("a layout is not in its simplest form".to_owned()) }
        })
    }

    fn validate_ensures(&self, rank: &Rank) -> Result<(), String> {
        if !rank.ensures.is_sorted_by_key(|ensure| ensure.place) {
            return Err("it is out of order".to_owned());
        }
        rank.ensures.iter().try_for_each(|ensure| {
            if ensure.place > rank.len() && !ensure.is_at_end() {
                return Err(format!("there is no place {}", ensure.place));
            }
            ensure.regions().into_iter().try_for_each(|region| self.validate_region(region))?;
            self.validate_rank(ensure.owner).and(self.validate_origin(ensure.origin))
        })
    }

    fn validate_region(&self, region: Region) -> Result<(), String> {
        if !self.layouts.has(region) {
            return Err("it names a layout, or positions in one, that the schedule lacks".to_owned());
        }
        self.validate_buffer(region.buffer)
    }

    fn validate_ranks(&self) -> Result<(), String> {
        if !(1..=MAX_RANKS).contains(&self.size) {
            return Err(format!("a schedule has 1 to {MAX_RANKS} ranks, not {}", self.size));
        }
        match &self.ranks[..] {
            [only] => self.validate_rank(only.id),
            all if all.iter().map(|rank| rank.id).eq(0..self.size) => Ok(()),
            _ => Err(format!("a schedule holds either one rank, or all {} in order", self.size)),
        }
    }

    fn validate_rank(&self, rank: u32) -> Result<(), String> {
        if rank >= self.size {
            return Err(format!("there is no rank {rank} among {}", self.size));
        }
        Ok(())
    }

    fn validate_buffer(&self, buffer: BufferId) -> Result<(), String> {
        if buffer.index() >= self.buffers.len() {
            return Err("it names a buffer that the schedule lacks".to_owned());
        }
        Ok(())
    }

    fn validate_origin(&self, origin: Origin) -> Result<(), String> {
        if origin.scope != Origin::NO_SCOPE && origin.scope as usize >= self.origins.scopes.len() {
            return Err(format!("there is no scope {}", origin.scope));
        }
        Ok(())
    }

    fn validate_action(&self, action: &Action) -> Result<(), String> {
        for (_, region) in action.accesses() {
            self.validate_region(region)?;
        }
        match action {
            Action::Send(message) | Action::Recv(message) => self.validate_message(message, action.is_send()),
            Action::Copy { .. } => Ok(()),
            Action::Reduce(reduce) => validate_reduction(&reduce.op),
            Action::Exec(exec) => {
                check_name(&exec.kernel).and(check_operands(exec)).and(validate_number(exec.cost.unwrap_or(0)))
            }
            Action::Calc { nanoseconds, .. } => validate_number(*nanoseconds),
        }
    }

    fn validate_message(&self, message: &Message, is_send: bool) -> Result<(), String> {
        match message.payload {
            Payload::Bytes(bytes) => validate_number(bytes)?,
            Payload::Data(region) if region.is_empty() => return Err("a message's region is empty".to_owned()),
            Payload::Data(_) if message.has_wildcard() => return Err("a message with data has a wildcard".to_owned()),
            Payload::Data(_) => {}
        }
        if message.tag != ANY_TAG {
            validate_number(message.tag)?;
        }
        if message.peer == ANY_SOURCE && !is_send { Ok(()) } else { self.validate_rank(message.peer) }
    }

    fn validate_claim(&self, claim: &Claim) -> Result<(), String> {
        let (name, slots, count_lists) = claim.collective.signature();
        let buffers_fit = match claim.buffers {
            None => slots.is_empty(),
            Some((source, target)) => slots.contains(&Slot::Source) || slots.contains(&Slot::Data) && source == target,
        };
        let op_fits = claim.op.is_some() == slots.contains(&Slot::Op);
        let root_fits = claim.root == 0 || slots.contains(&Slot::Root);
        let counts_fit = (claim.counts.is_empty() || count_lists > 0) && (claim.received.is_empty() || count_lists > 1);
        if !(buffers_fit && op_fits && root_fits && counts_fit) {
            return Err(format!("its arguments are not those of `{name}`"));
        }
        if let Some((source, target)) = claim.buffers {
            self.validate_buffer(source)?;
            self.validate_buffer(target)?;
        }
        claim.op.iter().try_for_each(validate_reduction)?;
        self.validate_rank(claim.root)?;
        self.validate_origin(claim.origin)
    }
}

fn validate_reduction(op: &ReduceOp) -> Result<(), String> {
    if *op != ReduceOp::named(op.name()) {
        return Err(format!("the host's reduction has the name of the built-in `{op}`"));
    }
    check_name(op.name())
}

fn validate_number(number: u64) -> Result<(), String> {
    if number > MAX_NUMBER {
        return Err(format!("{number} needs more than 63 bits"));
    }
    Ok(())
}
