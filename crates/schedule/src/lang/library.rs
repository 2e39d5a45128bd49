//! The schedules that are built into goalc.

use std::sync::OnceLock;

use goalc_base::Result;

use super::Template;

macro_rules! schedules {
    ($($folder:ident: $($name:ident)*;)*) => {
        &[$($(schedules!(concat!(stringify!($folder), "/", stringify!($name)))),*),*]
    };
    ($name:expr) => {
        ($name, include_str!(concat!("../../schedules/", $name, ".goal")))
    };
}

const SCHEDULES: &[(&str, &str)] = schedules! {
    allgather: circulant direct ring two_level;
    allgatherv: circulant direct ring;
    allreduce: circulant direct rabenseifner recursive_doubling ring two_level two_level_ring;
    alltoall: bruck direct pairwise;
    alltoallv: direct;
    barrier: binomial dissemination two_level;
    bcast: binomial chain circulant direct knomial two_level two_level_chain;
    exscan: chain doubling;
    gather: binomial direct;
    gatherv: binomial direct;
    neighbour: graph grid;
    reduce: binomial chain scatter_gather two_level two_level_chain;
    reduce_scatter: circulant direct ring two_level;
    reduce_scatterv: circulant direct ring;
    scan: chain doubling;
    scatter: binomial direct;
    scatterv: binomial direct;
};

/// The name and text of each built-in schedule.
pub fn library() -> impl Iterator<Item = (&'static str, &'static str)> {
    SCHEDULES.iter().copied()
}

fn folder(name: &str) -> &str {
    name.split('/').next().unwrap_or(name)
}

pub fn has_folder_of(name: &str) -> bool {
    library().any(|(known, _)| folder(known) == folder(name))
}

/// The parsed schedule, or what could have been meant instead.
pub fn template(name: &str) -> Result<Result<Template>, String> {
    static PARSED: [OnceLock<Result<Template>>; SCHEDULES.len()] = [const { OnceLock::new() }; SCHEDULES.len()];
    let stem = name.strip_suffix(".goal").unwrap_or(name);
    let Some(position) = library().position(|(known, _)| known == stem) else {
        let near =
            library().map(|(known, _)| known).filter(|known| !has_folder_of(name) || folder(known) == folder(name));
        return Err(format!(
            "`{name}` is not a file or a library schedule; try {}",
            near.collect::<Vec<_>>().join(", ")
        ));
    };
    Ok(PARSED[position].get_or_init(|| Template::parse(stem, SCHEDULES[position].1)).clone())
}
