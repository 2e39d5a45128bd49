//! Draws where a tensor's nonzeros lie, as MATLAB's `spy` does, for `goalc info --spy`.
//!
//! Each panel is a grid of cells over two modes, shaded by the logarithm of the number of nonzeros in each.

use std::fmt::Write;

use goalc_base::Result;

use crate::Tensor;
use crate::storage::forms::coordinates::Coordinates;

/// The most cells along a side of a panel, so that each has at least two pixels.
const MOST_CELLS: u64 = 200;
/// The longer side of a panel.
const SIDE_PIXELS: f64 = 400.0;
/// The shorter side is at least this long, so that a very narrow matrix can be seen.
const LEAST_SIDE_PIXELS: f64 = SIDE_PIXELS / 8.0;
/// Room around a panel for its labels.
const MARGIN_PIXELS: f64 = 36.0;
/// All pairs of modes of a tensor of order 4.
const MOST_PANELS: usize = 6;
const PANELS_PER_ROW: usize = 3;
/// Cells of one shade form one SVG path, so few shades keep the file small.
const SHADES: usize = 8;

impl Tensor {
    /// An SVG picture of the nonzeros, darker where there are more. A tensor of order 3 or more gets a panel for each
    /// of its first six pairs of modes.
    pub fn spy(&self) -> Result<String> {
        let entries = self.coordinates()?.pruned(0.0)?;
        let pairs: Vec<[Option<usize>; 2]> = match self.order() {
            0 => vec![[None, None]],
            1 => vec![[None, Some(0)]],
            order => (1..order).flat_map(|b| (0..b).map(move |a| [Some(a), Some(b)])).take(MOST_PANELS).collect(),
        };
        let pitch = SIDE_PIXELS + 2.0 * MARGIN_PIXELS;
        let (width, height) =
            (pitch * pairs.len().min(PANELS_PER_ROW) as f64, pitch * pairs.len().div_ceil(PANELS_PER_ROW) as f64);
        let mut svg = format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
             font-family=\"sans-serif\" font-size=\"13\" text-anchor=\"middle\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
        );
        for (place, pair) in pairs.into_iter().enumerate() {
            let (x, y) = (
                (place % PANELS_PER_ROW) as f64 * pitch + MARGIN_PIXELS,
                (place / PANELS_PER_ROW) as f64 * pitch + MARGIN_PIXELS,
            );
            svg += &format!("<g transform=\"translate({x} {y})\">\n{}</g>\n", panel(&entries, self.shape(), pair));
        }
        Ok(svg + "</svg>\n")
    }
}

fn panel(entries: &Coordinates, shape: &[u64], modes: [Option<usize>; 2]) -> String {
    let extents = modes.map(|mode| mode.map_or(1, |mode| shape[mode].max(1)));
    let [rows, columns] = extents.map(|extent| extent.min(MOST_CELLS) as usize);
    let cell = |side: usize, cells: usize, entry: usize| {
        let index = modes[side].map_or(0, |mode| entries.indices[mode].get(entry));
        (u128::from(index) * cells as u128 / u128::from(extents[side])) as usize
    };
    let mut counts = vec![0u64; rows * columns];
    (0..entries.len()).for_each(|entry| counts[cell(0, rows, entry) * columns + cell(1, columns, entry)] += 1);
    let most = counts.iter().copied().max().unwrap_or(0) as f64;
    let shade = |&count: &u64| (SHADES as f64 * (count as f64).ln_1p() / most.ln_1p()).ceil() as usize;

    let mut paths = vec![String::new(); SHADES + 1];
    for (row, counts) in counts.chunks(columns).enumerate() {
        let mut column = 0;
        for run in counts.chunk_by(|a, b| shade(a) == shade(b)) {
            // Writing to a string cannot fail.
            let _ = write!(paths[shade(&run[0]).min(SHADES)], "M{column} {row}h{0}v1h-{0}z", run.len());
            column += run.len();
        }
    }
    let longest = extents[0].max(extents[1]) as f64;
    let [height, width] = extents.map(|extent| (SIDE_PIXELS * extent as f64 / longest).max(LEAST_SIDE_PIXELS).round());
    let mut svg = format!(
        "<g transform=\"scale({} {})\" fill=\"#14427a\" shape-rendering=\"crispEdges\">\n",
        width / columns as f64,
        height / rows as f64
    );
    for (shade, path) in paths.iter().enumerate().skip(1).filter(|(_, path)| !path.is_empty()) {
        svg += &format!("<path fill-opacity=\"{:.2}\" d=\"{path}\"/>\n", 0.2 + 0.8 * shade as f64 / SHADES as f64);
    }
    let label = |side: usize| modes[side].map_or(String::new(), |mode| format!("mode {}: {}", mode + 1, shape[mode]));
    svg + &format!(
        "</g>\n<rect width=\"{width}\" height=\"{height}\" fill=\"none\" stroke=\"#555\"/>\n<text x=\"{}\" y=\"-8\">{}</text>\n\
         <text transform=\"rotate(-90)\" x=\"{}\" y=\"-8\">{}</text>\n",
        width / 2.0,
        label(1),
        -height / 2.0,
        label(0)
    )
}
