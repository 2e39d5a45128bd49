//! Regular networks by name and size, such as `torus:4x4x4`.

use goalc_base::{Error, Result};

use super::wiring::{Kind, Wiring, switch};
use crate::model::topology::{MAX_VERTICES, Vertex};

const LINK: Kind = ("link", "its links");
const HOST: Kind = ("host", "the link between a rank and its switch");
const UPLINK: Kind = ("uplink", "the links between leaves and spines");
const GROUP: Kind = ("group", "the links within a group");
const GLOBAL: Kind = ("global", "the links between groups");

/// Each name, with its sizes.
const FORMS: [(&str, &str); 7] = [
    ("ring", "RANKS"),
    ("mesh", "AxBx..."),
    ("torus", "AxBx..."),
    ("hypercube", "DIMENSIONS"),
    ("switch", "RANKS"),
    ("fat-tree", "LEAVESxRANKSxSPINES"),
    ("dragonfly", "GROUPSxSWITCHESxRANKS"),
];

fn split(form: &str) -> (String, String) {
    let form = form.trim().to_lowercase().replace('_', "-").replace("fattree", "fat-tree");
    let (name, sizes) = form.split_once(':').unwrap_or((&form, ""));
    (name.trim().to_owned(), sizes.to_owned())
}

/// Whether a name that is no file looks like a short form.
pub(super) fn is_meant(form: &str) -> bool {
    form.contains(':') || FORMS.iter().any(|(name, _)| *name == split(form).0)
}

pub(super) fn read(form: &str, wiring: &mut Wiring) -> Result<()> {
    let (name, sizes) = split(form);
    let size = |text: &str| text.trim().parse::<usize>().ok().filter(|&size| size > 0);
    let sizes: Vec<usize> = sizes.split(['x', '×', ',']).map(size).collect::<Option<_>>().unwrap_or_default();
    let too_large = || Error::usage(format!("{form} is past the limit of {MAX_VERTICES} ranks and switches"));
    if sizes.iter().try_fold(1_usize, |product, &size| product.checked_mul(size)).is_none_or(|all| all > 1 << 24) {
        return Err(too_large());
    }
    match (&*name, &sizes[..]) {
        ("ring", [_]) | ("torus", [_, ..]) => grid(&sizes, true, wiring),
        ("mesh", [_, ..]) => grid(&sizes, false, wiring),
        ("hypercube", &[dimensions]) if dimensions > MAX_VERTICES.ilog2() as usize => Err(too_large()),
        ("hypercube", &[dimensions]) => grid(&vec![2; dimensions], false, wiring),
        ("switch", &[ranks]) => {
            wiring.accept(&[HOST], false)?;
            attach_ranks(1, ranks, |_| switch("switch"), wiring)
        }
        ("fat-tree", &[leaves, ranks, spines]) => fat_tree(leaves, ranks, spines, wiring),
        ("dragonfly", &[groups, switches, ranks]) => dragonfly(groups, switches, ranks, wiring),
        _ => {
            let forms = FORMS.map(|(name, sizes)| format!("{name}:{sizes}")).join(", ");
            Err(Error::usage(format!("`{form}` is not a file or a short form; those are {forms}")))
        }
    }
}

/// Ranks are in row-major order. Along an axis of two, wrapping around adds no second link.
fn grid(extents: &[usize], wraps: bool, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[LINK], false)?;
    let ranks: usize = extents.iter().product();
    for rank in 0..ranks {
        let mut stride = ranks;
        for &extent in extents {
            stride /= extent;
            let position = rank / stride % extent;
            let next = match position + 1 < extent {
                true => rank + stride,
                false if wraps && extent > 2 => rank - position * stride,
                false => continue,
            };
            wiring.link(0, Vertex::Rank(rank), Vertex::Rank(next), wiring.rate(LINK)?)?;
        }
    }
    Ok(())
}

fn attach_ranks(switches: usize, each: usize, name: impl Fn(usize) -> Vertex, wiring: &mut Wiring) -> Result<()> {
    (0..switches * each).try_for_each(|rank| wiring.link(0, Vertex::Rank(rank), name(rank / each), wiring.rate(HOST)?))
}

/// Two levels, in which every leaf has a link to every spine.
fn fat_tree(leaves: usize, ranks: usize, spines: usize, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[HOST, UPLINK], false)?;
    let leaf = |number: usize| switch(&format!("leaf-{number}"));
    attach_ranks(leaves, ranks, leaf, wiring)?;
    for number in 0..leaves {
        for spine in 0..spines {
            wiring.link(0, leaf(number), switch(&format!("spine-{spine}")), wiring.rate(UPLINK)?)?;
        }
    }
    Ok(())
}

/// The switches of a group are all linked, and each two groups have one link (Kim, Dally, Scott and Abts, 2008). A
/// group's links to the following groups go to its switches in turn.
fn dragonfly(groups: usize, switches: usize, ranks: usize, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[HOST, GROUP, GLOBAL], false)?;
    let name = |group: usize, member: usize| switch(&format!("switch-{group}-{member}"));
    attach_ranks(groups * switches, ranks, |number| name(number / switches, number % switches), wiring)?;
    let towards = |group: usize, other: usize| name(group, (other + groups - group - 1) % groups % switches);
    for group in 0..groups {
        for member in 0..switches {
            for earlier in 0..member {
                wiring.link(0, name(group, earlier), name(group, member), wiring.rate(GROUP)?)?;
            }
        }
        for other in 0..group {
            wiring.link(0, towards(other, group), towards(group, other), wiring.rate(GLOBAL)?)?;
        }
    }
    Ok(())
}
