//! Regions and operations as GOAL text.

use std::fmt::{self, Display};

use super::{Access, Action, Message, Operand, Payload, Region, Role, Schedule};

pub struct Shown<'a, T>(&'a Schedule, T);

impl Schedule {
    #[doc(hidden)]
    pub fn show<T>(&self, thing: T) -> Shown<'_, T> {
        Shown(self, thing)
    }
}

impl Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::In => "in",
            Self::Out => "out",
            Self::InOut => "inout",
            Self::Scratch => "scratch",
        })
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read => Role::In,
            Self::Write => Role::Out,
            Self::Update => Role::InOut,
        }
        .fmt(f)
    }
}

impl Display for Shown<'_, Region> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(schedule, region) = self;
        write!(f, "{}[{}..{}]", schedule.buffer(region.buffer).name, region.start, region.end)
    }
}

impl Display for Shown<'_, &Action> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(schedule, action) = *self;
        let show = |region: Region| schedule.show(region);
        match action {
            Action::Send(message) => write_message(f, schedule, "send", "to", message)?,
            Action::Recv(message) => write_message(f, schedule, "recv", "from", message)?,
            Action::Copy { from, to } => write!(f, "copy {} to {}", show(*from), show(*to))?,
            Action::Reduce(r) if r.left == r.into => {
                write!(f, "reduce {} {} into {}", r.op, show(r.right), show(r.into))?
            }
            Action::Reduce(r) => {
                write!(f, "reduce {} {}, {} into {}", r.op, show(r.left), show(r.right), show(r.into))?
            }
            Action::Exec(exec) => {
                let operands = exec.operands.iter().map(|operand| match *operand {
                    Operand::Region(access, region) => format!("{access} {}", show(region)),
                    // Its magnitude is no literal.
                    Operand::Integer(i64::MIN) => format!("{} - 1", i64::MIN + 1),
                    Operand::Integer(value) => value.to_string(),
                });
                write!(f, "exec {}({})", exec.kernel, operands.collect::<Vec<_>>().join(", "))?;
                exec.cost.map_or(Ok(()), |cost| write!(f, " cost {cost}"))?;
            }
            Action::Calc { nanoseconds, .. } => write!(f, "calc {nanoseconds}")?,
        }
        let (cpu, nic) = action.units();
        [("cpu", cpu), ("nic", nic)]
            .iter()
            .filter(|unit| unit.1 != 0)
            .try_for_each(|(name, n)| write!(f, " {name} {n}"))
    }
}

fn write_message(f: &mut fmt::Formatter<'_>, schedule: &Schedule, verb: &str, way: &str, m: &Message) -> fmt::Result {
    let (peer, tag) = m.signed_peer_and_tag();
    match m.payload {
        Payload::Data(region) => write!(f, "{verb} {}", schedule.show(region))?,
        Payload::Bytes(bytes) => write!(f, "{verb} {bytes}b")?,
    }
    write!(f, " {way} {peer}")?;
    if tag != 0 { write!(f, " tag {tag}") } else { Ok(()) }
}
