//! The output of `ibnetdiscover`: a paragraph for each switch and adapter, with a line for each port.
//!
//! ```text
//! Switch  40 "S-248a070300f0a1b0"       # "leaf01" enhanced port 0 lid 1 lmc 0
//! [1]  "H-0c42a10300b2c3d4"[1](c42a10300b2c3d5)  # "node01 mlx5_0" lid 5 4xHDR
//! ```

use goalc_base::Result;
use hashbrown::{HashMap, HashSet};

use super::fabric::{self, Cable, LOCAL, Node};
use super::wiring::{Kind, Wiring};

const LINK: Kind = ("link", "a link without a known width and speed");

/// Gbit/s of data on one lane, after its line code.
const LANE_RATES: [(&str, f64); 9] = [
    ("sdr", 2.0),
    ("ddr", 4.0),
    ("qdr", 8.0),
    ("fdr10", 10.0),
    ("fdr", 13.64),
    ("edr", 25.0),
    ("hdr", 50.0),
    ("ndr", 100.0),
    ("xdr", 200.0),
];

/// The line that opens a paragraph.
struct Header<'a> {
    is_switch: bool,
    id: &'a str,
    description: &'a str,
}

/// A port's line. Each end of its cable is a node's id and a port's number.
struct Port<'a> {
    line: usize,
    ends: [(&'a str, &'a str); 2],
    rate: Option<f64>,
}

pub(super) fn is_node(line: &str) -> bool {
    header(&line.to_lowercase()).is_some()
}

fn header(line: &str) -> Option<Header<'_>> {
    let mut quoted = line.split('"');
    let [kind, ports] = Vec::from_iter(quoted.next()?.split_whitespace())[..] else { return None };
    let id = quoted.next().filter(|_| ["switch", "ca", "hca", "rt"].contains(&kind) && ports.parse::<u32>().is_ok())?;
    Some(Header { is_switch: kind == "switch" || kind == "rt", id, description: quoted.nth(1).unwrap_or("").trim() })
}

fn port<'a>(text: &'a str, line: usize, node: &'a str) -> Option<Port<'a>> {
    let number = |text: &'a str| Some(text.trim_start().strip_prefix('[')?.split_once(']')?.0);
    let mut quoted = text.split('"');
    let (own_port, peer, peer_port) = (number(quoted.next()?)?, quoted.next()?, number(quoted.next()?)?);
    let rate = text.rsplit('"').next()?.split_whitespace().find_map(rate);
    Some(Port { line, ends: [(node, own_port), (peer, peer_port)], rate })
}

/// GB/s of a width and speed such as `4xhdr`.
fn rate(word: &str) -> Option<f64> {
    let (lanes, speed) = word.split_once('x')?;
    let &(_, lane_rate) = LANE_RATES.iter().find(|(name, _)| *name == speed)?;
    Some(f64::from(lanes.parse::<u8>().ok()?) * lane_rate / 8.0)
}

pub(super) fn read(text: &str, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[LINK, LOCAL], true)?;
    let text = text.to_lowercase();
    let (mut headers, mut ports) = (Vec::<Header>::new(), Vec::new());
    for (text, line) in text.lines().map(str::trim).zip(1..) {
        if text.starts_with('[') {
            let port = headers.last().and_then(|node| port(text, line, node.id));
            ports.push(port.ok_or_else(|| wiring.refuse(line, "expected a node's port, as in [1] \"S-0002c9\"[7]"))?);
        }
        headers.extend(header(text));
    }
    let nodes = name_nodes(&headers);
    // Both ends list a cable.
    let mut seen = HashSet::new();
    let mut cables = Vec::new();
    for Port { line, ends: [own, peer], rate } in ports {
        let unknown = || wiring.refuse(line, format_args!("the file does not describe `{}`; is it cut short?", peer.0));
        let ends = [&nodes[own.0], nodes.get(peer.0).ok_or_else(unknown)?];
        if let [Some(first), Some(second)] = ends
            && first != second
            && seen.insert((own.min(peer), own.max(peer)))
        {
            cables.push(Cable { line, ends: [first.clone(), second.clone()], rate: rate.ok_or(LINK) });
        }
    }
    let mut hosts = fabric::job_hosts(&cables, wiring)?;
    // The order of discovery depends on where the tool ran.
    if wiring.options.hosts.is_none() {
        hosts.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    }
    fabric::add_job(&cables, &hosts, wiring)
}

/// By id. A switch goes by its description if no other has the same. An adapter's description starts with its host's
/// name, unless it is still the maker's. A switch's own adapter for reductions in the network is no host.
fn name_nodes<'a>(headers: &[Header<'a>]) -> HashMap<&'a str, Option<Node>> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    headers.iter().for_each(|header| *uses.entry(header.description).or_default() += 1);
    let node = |&Header { is_switch, id, description }: &Header| match description.split_whitespace().next() {
        Some(_) if is_switch && uses[description] == 1 => Some(Node::Switch(description.to_owned())),
        _ if is_switch => Some(Node::Switch(id.to_owned())),
        _ if description.contains("aggregation node") => None,
        Some(host) if !description.contains("mellanox technologies") => Some(Node::Host(host.to_owned())),
        _ => Some(Node::Host(id.to_owned())),
    };
    headers.iter().map(|header| (header.id, node(header))).collect()
}
