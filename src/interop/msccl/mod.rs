//! Importing the XML schedules of MSCCL, Microsoft's collective library for GPUs (Cowan et al., ASPLOS 2023).
//!
//! In MSCCL, thread blocks run side by side and state their dependencies. In GOAL, each rank has one program order, and
//! dependencies follow from data flow. So the import reads the file (`read`), finds an order in which its steps can
//! run (`order`), proves that every other order would compute the same (`races`), and writes that order as GOAL (`write`).

mod layout;
mod order;
mod races;
mod read;
mod write;

use goalc_base::Result;
use goalc_base::diagnostic::Source;
use goalc_schedule::check::check;
use goalc_schedule::lang::{Instance, Template};

use layout::Layout;
use write::Sends;

/// Translates an MSCCL schedule to GOAL text, with the parameters `n`, `T` and `op`, and checks and proves the result.
/// A schedule with a data race is refused. Diagnostics call the XML `name`.
pub fn import_msccl(name: &str, xml: &str) -> Result<String> {
    let source = Source::new(name, xml);
    let algorithm = read::algorithm(&source)?;
    let execution = order::execute(&source, &algorithm)?;
    let layout = Layout::new(&source, &algorithm)?;
    races::check(&source, &layout, &execution)?;
    let translate = |sends| -> Result<String> {
        let goal = write::goal(&algorithm, &layout, &execution, sends)?;
        let template = Template::parse(&format!("{name} as GOAL"), goal.clone())?;
        check(&template.instantiate(&Instance::new())?)?;
        Ok(goal)
    };
    // MSCCL buffers its sends. Few schedules rely on that, so the copies are made only for those.
    translate(Sends::Direct).or_else(|_| translate(Sends::Buffered))
}
