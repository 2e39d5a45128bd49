//! Schedules as GOAL text.

use std::fmt::{self, Display};

use crate::ir::{BufferId, Claim, Order, Rank, Schedule, Slot};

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
        self.ranks.iter().try_for_each(|rank| self.write_rank(f, rank, indent))
    }
}

impl Schedule {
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

    fn write_rank(&self, f: &mut fmt::Formatter<'_>, rank: &Rank, indent: &str) -> fmt::Result {
        writeln!(f, "\nrank {} {{", rank.id)?;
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
