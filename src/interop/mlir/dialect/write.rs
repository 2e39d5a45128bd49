//! A schedule as MLIR.

use std::fmt::{self, Display, Formatter};

use goalc_schedule::ir::{
    Action, Axis, Buffer, Claim, Ensure, Layout, Operand, Order, Payload, Rank, Region, Schedule, Slot,
};
use hashbrown::HashMap;

use super::VERSION;

const TOKEN: &str = "!goal.token";
const BUFFER: &str = "!goal.buffer_ref";
const REGION: &str = "!goal.region_ref";

/// Shows a schedule in the `goal` dialect.
pub struct Dialect<'a>(pub &'a Schedule);

/// A string literal. Names that a host gives through the builder may hold anything.
fn quoted(text: impl Display) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    };
    format!("\"{}\"", String::from_iter(text.to_string().bytes().map(escaped)))
}

impl Display for Dialect<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let version = if fits_version_1(self.0) { 1 } else { VERSION };
        writeln!(f, "\"goal.schedule\"() {{ranks = {}, version = {version}}} : () -> ()", self.0.size)?;
        self.0.claim.iter().try_for_each(|claim| self.write_claim(f, claim))?;
        for rank in &self.0.ranks {
            writeln!(f, "\nfunc.func @rank{}() {{", rank.id)?;
            Body { f, schedule: self.0, regions: HashMap::new(), values: 0 }.write(rank)?;
            writeln!(f, "  return\n}}")?;
        }
        Ok(())
    }
}

fn fits_version_1(schedule: &Schedule) -> bool {
    let is_plain_buffer = |buffer: &Buffer| buffer.row_shape.is_empty();
    let is_real = |operand: &Operand| matches!(operand, Operand::Real(_));
    let is_plain_action = |action: &Action| match action {
        Action::Exec(exec) if !exec.shapes.is_empty() || exec.operands.iter().any(is_real) => false,
        _ => action.accesses().iter().all(|(_, region)| region.is_contiguous()),
    };
    schedule.num_ensures() == 0
        && schedule.buffers().iter().all(is_plain_buffer)
        && schedule.ops().all(|(_, op)| is_plain_action(&op.action))
}

impl Dialect<'_> {
    fn write_claim(&self, f: &mut Formatter<'_>, claim: &Claim) -> fmt::Result {
        let slots = claim.collective.signature().1.iter().filter_map(|slot| match slot {
            Slot::Data | Slot::Source => Some(quoted(&self.0.buffer(claim.buffers?.0).name)),
            Slot::Target => Some(quoted(&self.0.buffer(claim.buffers?.1).name)),
            Slot::Op => claim.op.as_ref().map(quoted),
            Slot::Root => Some(claim.root.to_string()),
        });
        let counts = (!claim.counts.is_empty()).then(|| format!("{:?}", claim.counts));
        let (collective, arguments) = (quoted(claim.collective), Vec::from_iter(slots.chain(counts)).join(", "));
        writeln!(f, "\"goal.implements\"() {{collective = {collective}, arguments = [{arguments}]}} : () -> ()")
    }
}

/// A value's name and type.
type Typed = (String, &'static str);

struct Body<'a, 'f> {
    f: &'a mut Formatter<'f>,
    schedule: &'a Schedule,
    regions: HashMap<Region, Typed>,
    values: usize,
}

impl Body<'_, '_> {
    fn operation(&mut self, result: Option<&Typed>, name: &str, operands: &[Typed], attributes: &str) -> fmt::Result {
        let (names, types): (Vec<&str>, Vec<&str>) = operands.iter().map(|(name, kind)| (name.as_str(), *kind)).unzip();
        let (assigned, kind) = result.map_or((String::new(), "()"), |(name, kind)| (format!("{name} = "), kind));
        let attributes = if attributes.is_empty() { String::new() } else { format!(" {{{attributes}}}") };
        writeln!(
            self.f,
            "  {assigned}\"goal.{name}\"({}){attributes} : ({}) -> {kind}",
            names.join(", "),
            types.join(", ")
        )
    }

    fn helper(
        &mut self,
        kind: &'static str,
        name: &str,
        operands: &[Typed],
        attributes: &str,
    ) -> Result<Typed, fmt::Error> {
        let value = (format!("%{}", self.values), kind);
        self.values += 1;
        self.operation(Some(&value), name, operands, attributes).map(|()| value)
    }

    fn region(&mut self, region: Region) -> Result<Typed, fmt::Error> {
        if !self.regions.contains_key(&region) {
            let (buffer, range) = (
                format!("%buffer{}", region.buffer.index()),
                format!("start = {}, end = {}", region.start, region.end),
            );
            let (name, attributes) = match self.schedule.layouts.get(region) {
                None => ("region", range),
                Some(layout) => ("strided", format!("{}, {range}", layout_attributes(layout))),
            };
            let value = self.helper(REGION, name, &[(buffer, BUFFER)], &attributes)?;
            self.regions.insert(region, value);
        }
        Ok(self.regions[&region].clone())
    }

    fn awaited(&mut self, index: u32, order: Order) -> Result<Typed, fmt::Error> {
        if order == Order::IRequires { self.helper(TOKEN, "started", &[token(index)], "") } else { Ok(token(index)) }
    }

    fn ensure(&mut self, ensure: &Ensure) -> fmt::Result {
        let regions = [self.region(ensure.region)?, self.region(ensure.source)?];
        self.operation(None, "ensure", &regions, &format!("owner = {}", ensure.owner))
    }

    fn write(mut self, rank: &Rank) -> fmt::Result {
        let schedule = self.schedule;
        for (id, buffer) in schedule.buffer_ids().zip(schedule.buffers()) {
            let (name, role, element) = (quoted(&buffer.name), quoted(buffer.role), quoted(buffer.element));
            let mut attributes =
                format!("name = {name}, role = {role}, element = {element}, length = {}", rank.length(id));
            if !buffer.row_shape.is_empty() {
                attributes += &format!(", row_shape = {:?}", buffer.row_shape);
            }
            self.operation(Some(&(format!("%buffer{}", id.index()), BUFFER)), "buffer", &[], &attributes)?;
        }
        let mut ensures = rank.ensures.iter().peekable();
        for (op, index) in rank.ops().zip(0..) {
            while let Some(ensure) = ensures.next_if(|ensure| ensure.place <= index) {
                self.ensure(ensure)?;
            }
            let mut earlier: Vec<_> =
                rank.predecessors(index).filter(|&(other, order)| other < index && order != Order::Data).collect();
            earlier.reverse();
            let after: Vec<Typed> =
                earlier.into_iter().map(|(other, order)| self.awaited(other, order)).collect::<Result<_, _>>()?;
            let regions: Vec<Typed> =
                op.action.accesses().iter().map(|&(_, region)| self.region(region)).collect::<Result<_, _>>()?;
            let operands = match op.action {
                Action::Exec(_) => [vec![self.helper(TOKEN, "join", &after, "")?], regions].concat(),
                _ => [regions, after].concat(),
            };
            let (name, attributes) = described(&op.action);
            self.operation(Some(&token(index)), name, &operands, &attributes)?;
        }
        ensures.try_for_each(|ensure| self.ensure(ensure))?;
        for (awaited, waiting, order) in rank.stated().filter(|(awaited, waiting, _)| awaited >= waiting) {
            let operands = [token(waiting), self.awaited(awaited, order)?];
            self.operation(None, "requires", &operands, "")?;
        }
        Ok(())
    }
}

fn layout_attributes(layout: &Layout) -> String {
    let (strides, lists): (Vec<u64>, Vec<&[u64]>) = (layout.axes.iter())
        .map(|axis| match axis {
            Axis::Strided { stride, .. } => (*stride, &[][..]),
            Axis::Listed(offsets) => (1, &offsets[..]),
        })
        .unzip();
    format!("offset = {}, sizes = {:?}, strides = {strides:?}, lists = {lists:?}", layout.start, layout.shape())
}

fn token(index: u32) -> Typed {
    (format!("%op{}", index + 1), TOKEN)
}

/// An action's name and attributes.
fn described(action: &Action) -> (&'static str, String) {
    let (name, mut attributes) = match action {
        Action::Send(message) | Action::Recv(message) => {
            let (peer, tag) = message.signed_peer_and_tag();
            let address = format!("peer = {peer}, tag = {tag}");
            match message.payload {
                Payload::Data(_) => (if action.is_send() { "send_data" } else { "recv_data" }, address),
                Payload::Bytes(bytes) => {
                    (if action.is_send() { "send" } else { "recv" }, format!("bytes = {bytes}, {address}"))
                }
            }
        }
        Action::Copy { .. } => ("copy", String::new()),
        Action::Reduce(reduce) => ("reduce", format!("op = {}", quoted(&reduce.op))),
        Action::Calc { nanoseconds, .. } => ("calc", format!("cost = {nanoseconds}")),
        Action::Exec(exec) => {
            let arguments = exec.operands.iter().map(|operand| match operand {
                Operand::Region(access, _) => quoted(access),
                Operand::Integer(value) => value.to_string(),
                // MLIR needs the point, and 17 digits tell all numbers apart.
                Operand::Real(bits) => format!("{:.16e}", f64::from_bits(*bits)),
            });
            let shape_of = |position| exec.shape(position).unwrap_or_default();
            let shapes = Vec::from_iter((0..exec.operands.len()).map(shape_of));
            let shapes = if exec.shapes.is_empty() { String::new() } else { format!(", shapes = {shapes:?}") };
            let cost = exec.cost.map_or(String::new(), |cost| format!(", cost = {cost}"));
            (
                "exec",
                format!(
                    "kernel = {}, arguments = [{}]{shapes}{cost}",
                    quoted(&exec.kernel),
                    Vec::from_iter(arguments).join(", ")
                ),
            )
        }
    };
    let (cpu, nic) = action.units();
    attributes.extend(
        [("cpu", cpu), ("nic", nic)].iter().filter(|unit| unit.1 != 0).map(|(name, unit)| format!(", {name} = {unit}")),
    );
    (name, attributes)
}
