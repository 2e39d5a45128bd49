//! Machines from what users have: Slurm's `topology.conf`, `ibnetdiscover`, `nvidia-smi topo -m`, NCCL's XML, and short
//! forms such as `torus:4x4x4`. A rate that the source lacks must be given, and is never guessed.

mod fabric;
mod gpus;
mod host_list;
mod infiniband;
mod nccl;
mod nvidia_smi;
mod short_form;
mod slurm;
#[cfg(test)]
mod tests;
mod wiring;

use std::path::Path;

use goalc_base::{Error, Result, files};

pub use wiring::ImportOptions;

use crate::model::Machine;
use wiring::Wiring;

/// Bytes in a source. `ibnetdiscover` prints about this much for the largest topology.
const MAX_BYTES: usize = 64 << 20;

/// The machine that a file or a short form describes. A file's format is recognised by its contents.
pub fn import(source: impl AsRef<Path>, options: &ImportOptions) -> Result<Machine> {
    let path = source.as_ref();
    let name = path.to_string_lossy();
    if !path.exists() && short_form::is_meant(&name) {
        let mut wiring = Wiring::new(&name, options);
        short_form::read(&name, &mut wiring)?;
        return wiring.finish();
    }
    import_text(&name, &files::read_text_within(path, MAX_BYTES)?, options)
}

/// The same for the text of a file. Messages call it `name`.
pub fn import_text(name: &str, text: &str, options: &ImportOptions) -> Result<Machine> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    let lower = text.to_lowercase();
    let mut wiring = Wiring::new(name, options);
    if lower.contains("<system") {
        nccl::read(&text, &mut wiring)?;
    } else if text.lines().any(infiniband::is_node) {
        infiniband::read(&text, &mut wiring)?;
    } else if lower.contains("switchname") || lower.contains("blockname") {
        slurm::read(&text, &mut wiring)?;
    } else if lower.contains("gpu0") {
        nvidia_smi::read(&text, &mut wiring)?;
    } else {
        return Err(Error::unreadable(format!(
            "{name} is not Slurm's topology.conf, NCCL's XML, or the output of `ibnetdiscover` or `nvidia-smi topo -m`"
        )));
    }
    wiring.finish()
}
