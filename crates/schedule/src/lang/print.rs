//! Schedules as GOAL text.

use std::fmt::{self, Display};

use crate::ir::{Action, BufferId, Claim, Order, Rank, Region, Schedule, Slot, Symmetry};

impl Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "num_ranks {}", self.size)?;
        if !self.buffers.is_empty() {
            writeln!(f)?;
        }
        let tables = self.length_table_prefix();
        self.buffer_ids().try_for_each(|id| self.write_buffer(f, id, &tables))?;
        self.claim.iter().try_for_each(|claim| self.write_claim(f, claim))?;
        // Classic readers take no indentation, and a schedule without buffers may well be meant for one.
        let indent = if self.buffers.is_empty() { "" } else { "  " };
        let Some(symmetry) = &self.symmetry else {
            return self.ranks.iter().try_for_each(|rank| self.write_rank(f, &rank.id.to_string(), rank, indent));
        };
        let head = format!("{} in 0..{}", self.rank_variable(), self.size);
        self.write_relative_rank(f, &head, symmetry)
    }
}

impl Schedule {
    /// Writes a representative's operations for all ranks.
    fn write_relative_rank(&self, f: &mut fmt::Formatter<'_>, head: &str, symmetry: &Symmetry) -> fmt::Result {
        // Each block that moves is shown as a buffer of its own, whose name is the expression that picks it.
        let mut scope = self.clone();
        let mut rank = scope.ranks.remove(0);
        let mut blocks = hashbrown::HashMap::new();
        let mut within_block = |region: Region| {
            let Some(length) = symmetry.block_length(region.buffer).filter(|_| !region.is_empty()) else {
                return region;
            };
            let number = self.layouts.hull(region).start / length;
            let block = *blocks.entry((region.buffer, number)).or_insert_with(|| {
                let (buffer, place) =
                    (self.buffer(region.buffer), self.relative_rank(number as u32).unwrap_or_default());
                let whole =
                    if buffer.row_shape.is_empty() { buffer.name.clone() } else { format!("flat({})", buffer.name) };
                scope.add_buffer(format!("{whole}.part({place}, {})", self.size), buffer.role, buffer.element)
            });
            scope.layouts.moved(region, number * length, block.region(0..length))
        };
        let actions = rank.graph.node_weights_mut().map(|op| &mut op.action);
        for action in actions.filter(|action: &&mut Action| !symmetry.copies_all_blocks(self, action)) {
            action.map_regions(|_, region| within_block(region));
        }
        for ensure in &mut rank.ensures {
            (ensure.region, ensure.source) = (within_block(ensure.region), within_block(ensure.source));
        }
        scope.write_rank(f, head, &rank, "  ")
    }

    /// A start for names that no buffer has.
    fn length_table_prefix(&self) -> String {
        let mut prefix = "length_of_".to_owned();
        while self.buffers.iter().any(|buffer| buffer.name.starts_with(&prefix)) {
            prefix.insert(0, '_');
        }
        prefix
    }

    fn write_buffer(&self, f: &mut fmt::Formatter<'_>, id: BufferId, tables: &str) -> fmt::Result {
        let buffer = self.buffer(id);
        let row: u64 = buffer.row_shape.iter().product();
        let lengths: Vec<_> = self.ranks.iter().map(|rank| rank.length(id) / row).collect();
        let length = if lengths.iter().all(|&length| length == lengths[0]) {
            lengths.first().unwrap_or(&0).to_string()
        } else {
            writeln!(f, "let {tables}{} = {lengths:?}", buffer.name)?;
            format!("{tables}{}[rank]", buffer.name)
        };
        let row_shape = String::from_iter(buffer.row_shape.iter().map(|extent| format!(", {extent}")));
        writeln!(f, "{} {}: {}[{length}{row_shape}]", buffer.role, buffer.name, buffer.element)
    }

    fn write_claim(&self, f: &mut fmt::Formatter<'_>, claim: &Claim) -> fmt::Result {
        let slots = claim.collective.signature().1.iter().filter_map(|slot| match slot {
            Slot::Data | Slot::Source => Some(self.buffer(claim.buffers?.0).name.clone()),
            Slot::Target => Some(self.buffer(claim.buffers?.1).name.clone()),
            Slot::Op => claim.op.as_ref().map(ToString::to_string),
            Slot::Root => Some(claim.root.to_string()),
        });
        let counts = (!claim.counts.is_empty()).then(|| format!("{:?}", claim.counts));
        writeln!(f, "implements {}({})", claim.collective, slots.chain(counts).collect::<Vec<_>>().join(", "))
    }

    fn write_rank(&self, f: &mut fmt::Formatter<'_>, head: &str, rank: &Rank, indent: &str) -> fmt::Result {
        writeln!(f, "\nrank {head} {{")?;
        let mut ensures = rank.ensures.iter().peekable();
        for (op, index) in rank.ops().zip(0..) {
            while let Some(ensure) = ensures.next_if(|ensure| ensure.place <= index) {
                writeln!(f, "{indent}{:#}", self.show(ensure))?;
            }
            // Without a label, an operation on nothing would not be read back.
            let is_idle = !op.action.is_effect() && op.action.accesses().iter().all(|(_, region)| region.is_empty());
            f.write_str(indent)?;
            if is_idle || rank.has_stated_order(index) {
                write!(f, "l{}: ", index + 1)?;
            }
            writeln!(f, "{:#}", self.show(&op.action))?;
        }
        ensures.try_for_each(|ensure| writeln!(f, "{indent}{:#}", self.show(ensure)))?;
        for (earlier, later, order) in rank.stated() {
            let relation = if order == Order::IRequires { "irequires" } else { "requires" };
            writeln!(f, "{indent}l{} {relation} l{}", later + 1, earlier + 1)?;
        }
        writeln!(f, "}}")
    }
}
