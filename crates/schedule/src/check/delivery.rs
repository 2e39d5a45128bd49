//! The proof that a user's schedule can stand in for one of the library's. It may send its data in any way, but must fill
//! the same buffers and call the same kernels, in order and with the same data.

use goalc_base::{Error, Result};

use super::equivalence::{check_interface, differing_data};
use super::terms::Terms;
use super::values::Memory;
use super::{Flow, analyse};
use crate::blocks::TooIrregular;
use crate::ir::{Action, Ancestors, Exec, Operand, Order, Rank, Schedule};

/// Refuses a whole schedule that does not deliver what `model` does.
pub fn delivers_as(model: &Schedule, schedule: &Schedule) -> Result<()> {
    let (flow, _) = analyse(schedule)?;
    if let Some(deadlock) = flow.buffering {
        return Err(deadlock.into());
    }
    check_interface(model, schedule).map_err(|_| {
        let buffers = model.buffers.iter().filter(|buffer| buffer.role.is_input() || buffer.role.is_output());
        let names = Vec::from_iter(buffers.map(|buffer| format!("`{}`", buffer.name))).join(" and ");
        Error::rejected(format!(
            "it must first declare {names} as the library's schedule does, and claim no collective"
        ))
    })?;

    // Kernels are known by their origins, so the model's take those of their counterparts.
    let mut model = model.clone();
    for (wanted, rank) in model.ranks.iter_mut().zip(&schedule.ranks) {
        let origins = Vec::from_iter(counterparts(wanted, rank)?.into_iter().map(|index| rank.op(index).origin));
        let execs = wanted.graph.node_weights_mut().filter(|op| matches!(op.action, Action::Exec(_)));
        execs.zip(origins).for_each(|(op, origin)| op.origin = origin);
    }
    let mut terms = Terms::default();
    let wanted = Memory::after(&model, &Flow::new(&model)?, &mut terms)?;
    let given = Memory::after(schedule, &flow, &mut terms)?;
    match differing_data(&model, &terms, &wanted, &given) {
        Ok(None) => Ok(()),
        Ok(Some(difference)) => Err(Error::rejected(difference)),
        Err(TooIrregular) => Err(Error::rejected("its regions are too irregular to follow")),
    }
}

fn kernels(rank: &Rank) -> impl Iterator<Item = (u32, &Exec)> {
    (0..rank.len()).filter_map(|index| match &rank.op(index).action {
        Action::Exec(exec) => Some((index, &**exec)),
        _ => None,
    })
}

/// A kernel with its numbers and the lengths of its regions.
fn signature(exec: &Exec) -> String {
    let operand = |operand: &Operand| match operand {
        Operand::Region(access, region) => {
            format!("{} elements {}", region.len(), if access.writes() { "out" } else { "in" })
        }
        Operand::Integer(value) => value.to_string(),
        Operand::Real(bits) => format!("{:?}", f64::from_bits(*bits)),
    };
    format!("{}({})", exec.kernel, Vec::from_iter(exec.operands.iter().map(operand)).join(", "))
}

/// The kernels of a rank, if they are those of the model's and each waits for the one before.
fn counterparts(model: &Rank, rank: &Rank) -> Result<Vec<u32>> {
    let [wanted, given] = [model, rank].map(|rank| Vec::from_iter(kernels(rank).map(|(_, exec)| signature(exec))));
    if let Some(place) = (0..wanted.len().max(given.len())).find(|&place| wanted.get(place) != given.get(place)) {
        let [wanted, given] =
            [wanted, given].map(|all| all.get(place).map_or("nothing".into(), |call| format!("`{call}`")));
        return Err(Error::rejected(format!("rank {} calls {given} where {wanted} is needed", rank.id)));
    }
    let (indices, mut ancestors) = (Vec::from_iter(kernels(rank).map(|(index, _)| index)), Ancestors::new(rank));
    for (place, pair) in indices.windows(2).enumerate() {
        ancestors.search(rank, [pair[1]].into_iter());
        if !ancestors.implies(pair[0], Order::Requires) {
            let (earlier, later) = (&given[place], &given[place + 1]);
            return Err(Error::rejected(format!("on rank {}, `{later}` does not wait for `{earlier}`", rank.id)));
        }
    }
    Ok(indices)
}
