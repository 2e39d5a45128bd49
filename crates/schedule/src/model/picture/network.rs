//! A topology with a schedule's load, as SVG. As on a network's weather map, each half of a link shows what its nearer
//! end sends.

use std::fmt::{self, Write};
use std::time::Duration;

use goalc_base::{Error, Result};

use super::layout::lay_out;
use super::svg::text;
use crate::ir::Schedule;
use crate::model::Timeline;
use crate::model::topology::{Topology, Vertex};

/// Placing vertices takes time quadratic in their number, and more would be a blur.
const MAX_VERTICES: usize = 2048;
/// Pixels.
const WIDTH: f64 = 900.0;
const MARGIN: f64 = 44.0;
const TITLE_HEIGHT: f64 = 30.0;
const LEGEND_HEIGHT: f64 = 40.0;
/// Vertices are labelled up to this many. Beyond, their names show when the pointer rests on them.
const MAX_LABELS: usize = 160;
/// For a link that is idle, and then for each fifth of the time. They get darker, so they also read in grey.
const SHADES: [&str; 6] = ["#d9d9d9", "#fee391", "#fec44f", "#fe9929", "#cc4c02", "#662506"];

/// Draws a topology once for each title, schedule and timeline. A link is as wide as it is fast, and its colour is the
/// share of the time for which it is busy.
pub fn draw_network(topology: &Topology, panels: &[(&str, &Schedule, &Timeline)]) -> Result<String> {
    let vertices = topology.vertices().len();
    if vertices > MAX_VERTICES {
        return Err(Error::usage(format!("a picture holds {MAX_VERTICES} ranks and switches, not {vertices}")));
    }
    for (_, schedule, timeline) in panels {
        topology.ensure_ranks(schedule.num_ranks())?;
        timeline.ensure_of(schedule)?;
    }
    let (places, aspect) = lay_out(topology);
    let height = (WIDTH - 2.0 * MARGIN) * aspect;
    let places = places.iter().map(|[x, y]| [MARGIN + x * (WIDTH - 2.0 * MARGIN), MARGIN + y * height]).collect();
    let mut map = Map { svg: String::new(), topology, places, panel_height: TITLE_HEIGHT + height + 1.5 * MARGIN };
    map.draw(panels).expect("a string takes any text");
    Ok(map.svg)
}

struct Map<'a> {
    svg: String,
    topology: &'a Topology,
    places: Vec<[f64; 2]>,
    panel_height: f64,
}

impl Map<'_> {
    fn draw(&mut self, panels: &[(&str, &Schedule, &Timeline)]) -> fmt::Result {
        let bottom = self.panel_height * panels.len() as f64;
        let height = bottom + LEGEND_HEIGHT;
        writeln!(
            self.svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height:.0}" viewBox="0 0 {WIDTH} {height:.0}" font-family="sans-serif" font-size="11">
<rect width="100%" height="100%" fill="white"/>"#
        )?;
        for (position, &(title, schedule, timeline)) in panels.iter().enumerate() {
            let (title, finish) = (text(title), Duration::from_nanos(timeline.finish()));
            writeln!(self.svg, r#"<g transform="translate(0 {:.0})">"#, self.panel_height * position as f64)?;
            writeln!(
                self.svg,
                r#"<text x="{MARGIN}" y="22" font-size="13" font-weight="bold">{title}: {finish:.1?}</text>"#
            )?;
            writeln!(self.svg, r#"<g transform="translate(0 {})">"#, TITLE_HEIGHT / 2.0)?;
            self.links(schedule, timeline)?;
            self.vertices()?;
            writeln!(self.svg, "</g></g>")?;
        }
        let labels = ["idle", "busy to 20%", "to 40%", "to 60%", "to 80%", "to 100% of the time"];
        for ((shade, label), place) in SHADES.into_iter().zip(labels).zip(0..) {
            let (x, y) = (MARGIN + 110.0 * f64::from(place), bottom + 12.0);
            writeln!(self.svg, r#"<rect x="{x}" y="{y:.1}" width="18" height="9" fill="{shade}"/>"#)?;
            writeln!(self.svg, r#"<text x="{}" y="{:.1}">{label}</text>"#, x + 22.0, y + 9.0)?;
        }
        writeln!(self.svg, "</svg>")
    }

    fn links(&mut self, schedule: &Schedule, timeline: &Timeline) -> fmt::Result {
        let edges = self.topology.edges();
        let fastest = edges.iter().map(|edge| edge.rate).fold(0.0, f64::max);
        let widest = (60.0 / (edges.len() as f64).sqrt()).clamp(1.5, 7.0);
        for (edge, bytes) in edges.iter().zip(self.topology.bytes_on_edges(schedule)) {
            let share = (bytes / edge.rate / (timeline.finish() as f64).max(1.0)).min(1.0);
            let shade = SHADES[(share * (SHADES.len() - 1) as f64).ceil() as usize];
            let ([x1, y1], [x2, y2]) = (self.places[edge.from as usize], self.places[edge.to as usize]);
            let reach = if self.topology.links()[edge.link as usize].one_way { 1.0 } else { 0.5 };
            let (x2, y2) = (x1 + reach * (x2 - x1), y1 + reach * (y2 - y1));
            let width = (widest * (edge.rate / fastest).sqrt()).max(1.0);
            let what = text(&format!("{}: {bytes:.0} bytes, busy {:.0}%", self.topology.link_of(edge), 100.0 * share));
            writeln!(
                self.svg,
                r#"<line x1="{x1:.1}" y1="{y1:.1}" x2="{x2:.1}" y2="{y2:.1}" stroke="{shade}" stroke-width="{width:.1}"><title>{what}</title></line>"#
            )?;
        }
        Ok(())
    }

    fn vertices(&mut self) -> fmt::Result {
        let is_labelled = self.places.len() <= MAX_LABELS;
        let radius = if is_labelled { 10.0 } else { 3.0 };
        for (vertex, [x, y]) in self.topology.vertices().iter().zip(&self.places) {
            let name = vertex.to_string();
            let (half_width, corner, fill) = match vertex {
                Vertex::Rank(_) => (radius, radius, "#cfe8f7"),
                Vertex::Switch(_) if is_labelled => (5.0 + 3.2 * name.chars().count() as f64, 2.0, "white"),
                Vertex::Switch(_) => (radius, 0.0, "white"),
            };
            let (left, top, name) = (x - half_width, y - radius, text(&name));
            writeln!(
                self.svg,
                r##"<rect x="{left:.1}" y="{top:.1}" width="{:.1}" height="{}" rx="{corner}" fill="{fill}" stroke="#333"><title>{name}</title></rect>"##,
                2.0 * half_width,
                2.0 * radius
            )?;
            if is_labelled {
                writeln!(self.svg, r#"<text x="{x:.1}" y="{:.1}" text-anchor="middle">{name}</text>"#, y + 4.0)?;
            }
        }
        Ok(())
    }
}
