//! Slurm's `topology.conf`, for its tree plugin. Its `LinkSpeed` has no unit, so it gives no rates.

use goalc_base::Result;
use hashbrown::{HashMap, HashSet};

use super::fabric::{self, Cable, LOCAL, Node};
use super::host_list::{self, MAX_NAMES};
use super::wiring::{Kind, Wiring};

const HOST: Kind = ("host", "the link between a host and its switch");
const UPLINK: Kind = ("uplink", "the links between switches");

/// A line of the file. Names are in lower case.
#[derive(Default)]
struct Switch {
    line: usize,
    name: String,
    hosts: Vec<String>,
    switches: Vec<String>,
}

pub(super) fn read(text: &str, wiring: &mut Wiring) -> Result<()> {
    wiring.accept(&[HOST, UPLINK, LOCAL], true)?;
    let switches = read_switches(text, wiring)?;
    let mut defined = HashSet::new();
    if let Some(repeated) = switches.iter().find(|switch| !defined.insert(&switch.name)) {
        return Err(wiring.refuse(repeated.line, format_args!("switch `{}` is defined twice", repeated.name)));
    }
    // Each cable has its lower end first.
    let mut cables = Vec::new();
    for Switch { line, name, hosts, switches } in &switches {
        if let Some(unknown) = switches.iter().find(|lower| !defined.contains(lower)) {
            return Err(wiring.refuse(*line, format_args!("no line defines the switch `{unknown}`")));
        }
        let cable = |lower, kind| Cable { line: *line, ends: [lower, Node::Switch(name.clone())], rate: Err(kind) };
        cables.extend(hosts.iter().map(|host| cable(Node::Host(host.clone()), HOST)));
        cables.extend(switches.iter().map(|lower| cable(Node::Switch(lower.clone()), UPLINK)));
    }
    let hosts = fabric::job_hosts(&cables, wiring)?;
    let above = nodes_above(&cables, &hosts);
    cables.retain(|cable| above.contains(&cable.ends[0]));
    fabric::add_job(&cables, &hosts, wiring)
}

/// Some hosts and the switches above them.
fn nodes_above(cables: &[Cable], hosts: &[String]) -> HashSet<Node> {
    let mut uppers: HashMap<&Node, Vec<&Node>> = HashMap::new();
    cables.iter().for_each(|cable| uppers.entry(&cable.ends[0]).or_default().push(&cable.ends[1]));
    let mut pending: Vec<Node> = hosts.iter().cloned().map(Node::Host).collect();
    let mut above = HashSet::new();
    while let Some(node) = pending.pop() {
        if above.insert(node.clone()) {
            pending.extend(uppers.get(&node).into_iter().flatten().map(|&upper| upper.clone()));
        }
    }
    above
}

fn read_switches(text: &str, wiring: &Wiring) -> Result<Vec<Switch>> {
    let mut switches = Vec::new();
    let mut names = 0;
    let mut lines = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim().to_lowercase()).zip(1..);
    while let Some((mut statement, line)) = lines.next() {
        while statement.ends_with('\\') {
            statement.pop();
            statement.extend(lines.next().map(|(continuation, _)| continuation));
        }
        if statement.is_empty() {
            continue;
        }
        let switch = parse_switch(&statement).map_err(|cause| wiring.refuse(line, cause))?;
        names += switch.hosts.len() + switch.switches.len();
        if names > MAX_NAMES {
            return Err(wiring.refuse(line, host_list::too_many()));
        }
        switches.push(Switch { line, ..switch });
    }
    Ok(switches)
}

/// A value runs from its `=` to the word before the next `=`, so spaces may stand anywhere.
fn parse_switch(statement: &str) -> Result<Switch, String> {
    let mut switch = Switch::default();
    let mut fields = statement.split('=').map(str::trim).peekable();
    let mut key = fields.next().unwrap_or_default();
    while let Some(field) = fields.next() {
        let (value, next_key) = match fields.peek() {
            Some(_) => field.rsplit_once(char::is_whitespace).unwrap_or(("", field)),
            None => (field, ""),
        };
        let value = value.trim().trim_matches('"');
        match key {
            "switchname" if value.contains([' ', '\t', '[', ',']) => return Err(format!("`{value}` is not one name")),
            "switchname" => switch.name = value.to_owned(),
            "nodes" => switch.hosts = host_list::expand(value)?,
            "switches" => switch.switches = host_list::expand(value)?,
            "linkspeed" => {}
            "blockname" | "blocksizes" => return Err("blocks say nothing of the wiring; it takes switches".to_owned()),
            _ => return Err(format!("`{key}` is not SwitchName, Nodes, Switches or LinkSpeed")),
        }
        key = next_key;
    }
    if switch.name.is_empty() {
        return Err("expected SwitchName=NAME, or `#` before a comment".to_owned());
    } else if switch.hosts.is_empty() && switch.switches.is_empty() {
        return Err(format!("switch `{}` has neither Nodes nor Switches", switch.name));
    }
    Ok(switch)
}
