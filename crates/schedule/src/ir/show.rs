//! Operations and `ensure`s as GOAL text.

use std::fmt::{self, Display};

use super::{Access, Action, Ensure, Group, Message, Operand, Payload, Region, Role, Schedule};

pub struct Shown<'a, T>(pub(super) &'a Schedule, pub(super) T);

impl Schedule {
    #[doc(hidden)]
    pub fn show<T>(&self, thing: T) -> Shown<'_, T> {
        Shown(self, thing)
    }

    /// A name for the rank that no buffer has.
    pub(crate) fn rank_variable(&self) -> String {
        let mut name = "r".to_owned();
        while self.find_buffer(&name).is_some() {
            name.push('_');
        }
        name
    }

    /// In a representative, the expression for what each rank has in the place of rank 0's rank or block `number`.
    pub(crate) fn relative_rank(&self, number: u32) -> Option<String> {
        let (group, rank, size) = (self.symmetry.as_ref()?.group, self.rank_variable(), self.size);
        Some(match group {
            _ if number == 0 => rank,
            Group::Rotation if 2 * number > size => format!("({rank} - {}) % {size}", size - number),
            Group::Rotation => format!("({rank} + {number}) % {size}"),
            Group::Xor => format!("{rank} ^ {number}"),
        })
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

impl Display for Shown<'_, &Ensure> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(schedule, ensure) = *self;
        let [region, source] = ensure.regions().map(|region| text(schedule, region, f.alternate()));
        let owner = schedule.relative_rank(ensure.owner).filter(|_| f.alternate());
        write!(f, "ensure {region} == {source} of {}", owner.unwrap_or_else(|| ensure.owner.to_string()))
    }
}

impl Display for Shown<'_, &Action> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(schedule, action) = *self;
        let is_whole = f.alternate();
        let show = |region: Region| text(schedule, region, is_whole);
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
                let operands = exec.operands.iter().enumerate().map(|(position, operand)| match *operand {
                    Operand::Region(access, region) => {
                        format!("{access} {}", schedule.show_in_shape(region, exec.shape(position), is_whole))
                    }
                    // Its magnitude is no literal.
                    Operand::Integer(i64::MIN) => format!("{} - 1", i64::MIN + 1),
                    Operand::Integer(value) => value.to_string(),
                    Operand::Real(bits) => format!("{:?}", f64::from_bits(bits)),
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

/// A region, with its lists whole or cut short.
fn text(schedule: &Schedule, region: Region, is_whole: bool) -> String {
    if is_whole { format!("{:#}", schedule.show(region)) } else { schedule.show(region).to_string() }
}

fn write_message(f: &mut fmt::Formatter<'_>, schedule: &Schedule, verb: &str, way: &str, m: &Message) -> fmt::Result {
    let (peer, tag) = m.signed_peer_and_tag();
    match m.payload {
        Payload::Data(region) => write!(f, "{verb} {}", text(schedule, region, f.alternate()))?,
        Payload::Bytes(bytes) => write!(f, "{verb} {bytes}b")?,
    }
    match schedule.relative_rank(m.peer).filter(|_| f.alternate()) {
        Some(peer) => write!(f, " {way} {peer}")?,
        None => write!(f, " {way} {peer}")?,
    }
    if tag != 0 { write!(f, " tag {tag}") } else { Ok(()) }
}
