//! The results of `bench` and `tune`, as a table, JSON or a plot.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::Write;
use std::path::Path;

use bytesize::ByteSize;
use goalc::collective::Choice;
use goalc::schedule::Collective;
use goalc::{Error, ErrorKind, Result, files};
use plotters::prelude::*;

/// The implementations, in the order in which they are shown.
const COLUMNS: [&str; 4] = ["goalc", "preload", "blocking", "nonblocking"];
/// The colour of each of [`COLUMNS`]: three of Okabe and Ito's palette for colour-blind readers, and grey.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(213, 94, 0), RGBColor(150, 150, 150)];
/// The width and height of one collective's plot, in pixels.
const PANEL: (u32, u32) = (420, 300);

/// The times of one collective at one size.
#[derive(serde::Serialize)]
pub struct Row {
    pub collective: Collective,
    pub bytes: u64,
    #[serde(flatten)]
    pub choice: Choice,
    pub seconds: BTreeMap<&'static str, f64>,
}

#[derive(serde::Serialize)]
pub struct Timings {
    ranks: usize,
    rows: Vec<Row>,
    /// For each of goalc and the preload: the geometric mean and the least of its speeds, over MPI's blocking call's.
    speed: BTreeMap<&'static str, [f64; 2]>,
}

impl Row {
    fn speed(&self, column: &str) -> Option<f64> {
        Some(self.seconds.get("blocking")? / self.seconds.get(column)?)
    }
}

impl Timings {
    pub fn new(ranks: usize, rows: Vec<Row>) -> Self {
        let summary = |column| {
            let speeds: Vec<_> = rows.iter().map(|row| row.speed(column)).collect::<Option<_>>()?;
            let mean = (speeds.iter().map(|speed| speed.ln()).sum::<f64>() / speeds.len() as f64).exp();
            Some((column, [mean, speeds.into_iter().reduce(f64::min)?]))
        };
        Self { ranks, speed: ["goalc", "preload"].into_iter().filter_map(summary).collect(), rows }
    }

    fn columns(&self) -> impl Iterator<Item = &'static str> {
        COLUMNS.into_iter().filter(|column| self.rows.iter().all(|row| row.seconds.contains_key(column)))
    }

    /// Draws one panel for each collective, on logarithmic axes.
    pub fn plot(&self, path: &Path) -> Result<()> {
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot plot: {cause}")))?;
        files::write_atomically(path, |file| file.write_all(svg.as_bytes()))
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn std::error::Error>> {
        let groups: Vec<_> = self.rows.chunk_by(|a, b| a.collective == b.collective).collect();
        let (across, down) = (groups.len().clamp(1, 3), groups.len().div_ceil(3).max(1));
        let canvas = SVGBackend::with_string(svg, (PANEL.0 * across as u32, PANEL.1 * down as u32)).into_drawing_area();
        canvas.fill(&WHITE)?;
        for (panel, rows) in canvas.split_evenly((down, across)).iter().zip(groups) {
            let point = |row: &Row, column| (row.bytes.max(1) as f64, row.seconds[column] * 1e6);
            let extent = |axis: fn((f64, f64)) -> f64| {
                let values = || rows.iter().flat_map(|row| self.columns().map(move |column| axis(point(row, column))));
                (values().fold(f64::INFINITY, f64::min) / 1.5..values().fold(0.0, f64::max) * 1.5).log_scale()
            };
            let mut chart = ChartBuilder::on(panel);
            chart.caption(format!("{} on {} ranks", rows[0].collective, self.ranks), ("sans-serif", 16)).margin(10);
            let mut chart = chart
                .x_label_area_size(36)
                .y_label_area_size(56)
                .build_cartesian_2d(extent(|p| p.0), extent(|p| p.1))?;
            let short = |value: &f64| format!("{value:.0e}");
            chart
                .configure_mesh()
                .max_light_lines(0)
                .x_desc("bytes")
                .y_desc("µs")
                .x_label_formatter(&short)
                .y_label_formatter(&short)
                .draw()?;
            for (column, colour) in self.columns().zip(COLOURS) {
                let style = colour.stroke_width(2);
                let line = chart.draw_series(LineSeries::new(rows.iter().map(|row| point(row, column)), style))?;
                line.label(column).legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
            }
            chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).background_style(WHITE).draw()?;
        }
        Ok(canvas.present()?)
    }
}

impl Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<15}{:>10}", "microseconds", "size")?;
        self.columns().try_for_each(|column| write!(f, "{column:>12}"))?;
        self.speed.keys().try_for_each(|column| write!(f, "{:>11}", format!("× {column}")))?;
        write!(f, "   algorithm")?;
        for row in &self.rows {
            write!(f, "\n{:<15}{:>10}", row.collective, ByteSize(row.bytes).to_string())?;
            self.columns().try_for_each(|column| write!(f, "{:>12.2}", row.seconds[column] * 1e6))?;
            self.speed
                .keys()
                .filter_map(|column| row.speed(column))
                .try_for_each(|speed| write!(f, "{speed:>11.2}"))?;
            write!(f, "   {}", row.choice.algorithm)?;
            row.choice.segment.iter().try_for_each(|&segment| write!(f, " in {} segments", ByteSize(segment)))?;
            f.write_str(if row.choice.mpi_is_faster { " (a preload passes this on)" } else { "" })?;
        }
        self.speed.iter().try_for_each(|(column, [mean, least])| {
            write!(f, "\n{column} against MPI's blocking calls: geometric mean {mean:.2}, least {least:.2}")
        })
    }
}
