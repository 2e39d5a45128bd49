//! A cluster's hosts and switches, as Slurm and `ibnetdiscover` describe them, cut down to one job.

use goalc_base::{Error, Result};
use hashbrown::{HashMap, HashSet};

use super::host_list;
use super::wiring::{Kind, Wiring, switch};
use crate::model::topology::{MAX_VERTICES, Vertex};

pub(super) const LOCAL: Kind = ("local", "the link between a rank and its host");

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// In lower case.
    Host(String),
    Switch(String),
}

pub(super) struct Cable {
    pub line: usize,
    pub ends: [Node; 2],
    /// GB/s, or the kind of link for which the user must give them.
    pub rate: Result<f64, Kind>,
}

/// The hosts that the user named, or else all in the order of their cables. A host may come several times.
pub(super) fn job_hosts(cables: &[Cable], wiring: &Wiring) -> Result<Vec<String>> {
    let mut known = HashSet::new();
    let mut all = Vec::new();
    for end in cables.iter().flat_map(|cable| &cable.ends) {
        if let Node::Host(name) = end
            && known.insert(name.as_str())
        {
            all.push(name.clone());
        }
    }
    let Some(list) = &wiring.options.hosts else { return Ok(all) };
    let listed = host_list::expand(&list.to_lowercase()).map_err(|cause| Error::usage(format!("--hosts: {cause}")))?;
    // A host list may have full names where the cluster's files have short ones.
    let find = |name: &String| {
        let spellings = [name.as_str(), name.split('.').next().unwrap_or(name)];
        let found = spellings.into_iter().find(|spelling| known.contains(spelling));
        found.map(str::to_owned).ok_or_else(|| wiring.refuse(0, format_args!("it has no host `{name}`")))
    };
    listed.iter().map(find).collect()
}

/// Adds the ranks of a job's hosts, and the cables that their messages could take.
pub(super) fn add_job(cables: &[Cable], hosts: &[String], wiring: &mut Wiring) -> Result<()> {
    let per_host = wiring.options.ranks_per_host.unwrap_or(1);
    if !(1..=MAX_VERTICES).contains(&hosts.len().saturating_mul(per_host)) {
        let cause = format!("a job has 1 to {MAX_VERTICES} ranks, not {} hosts of {per_host}", hosts.len());
        return Err(wiring.refuse(0, cause));
    }
    let host_of_rank: Vec<&str> = hosts.iter().flat_map(|host| std::iter::repeat_n(host.as_str(), per_host)).collect();
    let mut ranks_on: HashMap<&str, Vec<usize>> = HashMap::new();
    host_of_rank.iter().enumerate().for_each(|(rank, host)| ranks_on.entry(host).or_default().push(rank));
    // A host with one rank is that rank, and one with several is a switch between them.
    let vertex = |node: &Node| match node {
        Node::Switch(name) => Some(switch(name)),
        Node::Host(name) => ranks_on.get(name.as_str()).map(|ranks| match ranks[..] {
            [rank] => Vertex::Rank(rank),
            _ => Vertex::Switch(format!("host {name}")),
        }),
    };
    for (rank, host) in host_of_rank.iter().enumerate().filter(|(_, host)| ranks_on[**host].len() > 1) {
        wiring.link(0, Vertex::Rank(rank), Vertex::Switch(format!("host {host}")), wiring.rate(LOCAL)?)?;
    }
    if ranks_on.len() < host_of_rank.len() {
        wiring.hosts = host_of_rank.iter().map(|host| ranks_on[host][0]).collect();
    }
    let in_job: Vec<&Cable> =
        cables.iter().filter(|cable| cable.ends.iter().all(|end| vertex(end).is_some())).collect();
    let useful = useful_nodes(&in_job);
    for cable in in_job.into_iter().filter(|cable| cable.ends.iter().all(|end| useful.contains(end))) {
        if let [Some(first), Some(second)] = cable.ends.each_ref().map(vertex) {
            wiring.link(cable.line, first, second, cable.rate.or_else(|kind| wiring.rate(kind))?)?;
        }
    }
    Ok(())
}

/// The hosts, and the switches that they reach, without those that lead nowhere.
fn useful_nodes<'a>(cables: &[&'a Cable]) -> HashSet<&'a Node> {
    let mut neighbours: HashMap<&Node, HashSet<&Node>> = HashMap::new();
    for [first, second] in cables.iter().map(|cable| &cable.ends) {
        neighbours.entry(first).or_default().insert(second);
        neighbours.entry(second).or_default().insert(first);
    }
    let is_host = |node: &Node| matches!(node, Node::Host(_));
    let mut pending: Vec<&Node> = neighbours.keys().copied().collect();
    while let Some(node) = pending.pop() {
        let others = &neighbours[node];
        if let Some(&only) = others.iter().next().filter(|only| others.len() == 1 && !is_host(node) && !is_host(only)) {
            neighbours.entry(node).or_default().clear();
            neighbours.entry(only).or_default().remove(node);
            pending.push(only);
        }
    }
    let mut useful = HashSet::new();
    pending.extend(neighbours.keys().copied().filter(|node| is_host(node)));
    while let Some(node) = pending.pop() {
        if useful.insert(node) {
            pending.extend(neighbours[node].iter().copied());
        }
    }
    useful
}
