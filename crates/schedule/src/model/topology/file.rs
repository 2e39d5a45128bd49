//! The `[topology]` section of a machine file.

use std::fmt::Write;

use goalc_base::settings;
use serde::Deserialize;
use toml::Spanned;

use super::graph::{DEFAULT_LATENCY, Link, Topology, Vertex};

#[derive(Deserialize)]
struct File {
    topology: Section,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Section {
    links: Spanned<Vec<Spanned<Link>>>,
}

impl Topology {
    /// Reads the section from the text of a whole machine file. A refusal names its line.
    pub(in crate::model) fn from_toml(text: &str) -> Result<Self, String> {
        let file: File = toml::from_str(text).map_err(|cause| settings::describe(&cause, text))?;
        let list_start = file.topology.links.span().start;
        let (starts, links): (Vec<_>, Vec<_>) =
            file.topology.links.into_inner().into_iter().map(|link| (link.span().start, link.into_inner())).unzip();
        Self::from_links(links).map_err(|fault| {
            let start = starts.get(fault.link).copied().unwrap_or(list_start);
            format!("line {}: {}", 1 + text[..start].matches('\n').count(), fault.cause)
        })
    }

    /// The section, with one link a line.
    pub(in crate::model) fn to_toml(&self) -> String {
        let mut text = "[topology]\nlinks = [\n".to_owned();
        for link in self.links() {
            let [first, second] = link.ends.each_ref().map(|end| match end {
                Vertex::Rank(rank) => rank.to_string(),
                Vertex::Switch(name) => toml::Value::from(name.as_str()).to_string(),
            });
            let latency =
                if link.latency == DEFAULT_LATENCY { String::new() } else { format!(", latency = {}", link.latency) };
            let one_way = if link.one_way { ", one_way = true" } else { "" };
            writeln!(text, "  {{ ends = [{first}, {second}], rate = {}{latency}{one_way} }},", link.rate)
                .expect("a string takes any text");
        }
        text + "]\n"
    }
}
