//! Chooses how to divide an operation. Every rank makes the same choice, from the same survey.

use goalc_tensor::Label;
use hashbrown::HashMap;

use super::forecast::Site;
use super::forecast::{Forecast, Forecaster};
use super::grid::{Cut, Grid, Strategy};
use super::layout::Layout;
use super::route::Target;
use super::staging::Staging;
use super::survey::Signature;

/// The longest indices that a grid may cut, and how many of them at once.
const MOST_LABELS: usize = 8;
const MOST_AXES: usize = 3;
/// The grids of several axes that are tried against the samples.
const SHORTLIST: usize = 24;

/// What a caller insists on, where the operation allows it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Wishes {
    pub strategy: Option<Strategy>,
    pub stages: Option<usize>,
}

/// What a [`Division`] depends on, beside the patterns of the operands.
#[derive(Clone, PartialEq)]
pub struct DivisionRequest {
    pub task: Signature,
    pub site: Site,
    pub wishes: Wishes,
}

#[derive(Debug, Clone)]
pub struct Division {
    pub grid: Grid,
    pub strategy: Strategy,
    pub targets: Vec<Target>,
    pub staging: Option<Staging>,
    pub result: Layout,
    pub forecast: Forecast,
}

impl Division {
    pub fn choose(forecaster: &Forecaster, wishes: Wishes) -> Self {
        let task = forecaster.task;
        let mut grids = candidates(forecaster);
        let is_wished = |grid: &Grid| Some(grid.strategy(task)) == wishes.strategy && grid.ranks() > 1;
        if grids.iter().any(is_wished) {
            grids.retain(is_wished);
        }
        let is_in_place =
            |grid: &Grid| task.operands.iter().any(|(value, labels)| value.layout == Some(grid.layout(labels)));
        let (mut chosen, others): (Vec<_>, Vec<_>) =
            grids.into_iter().partition(|grid| grid.0.len() < 2 || is_in_place(grid));
        let mut others: Vec<_> =
            others.into_iter().map(|grid| (forecaster.forecast(&grid, false).nanoseconds, grid)).collect();
        others.sort_by(|a, b| a.0.total_cmp(&b.0));
        chosen.extend(others.into_iter().take(SHORTLIST).map(|(_, grid)| grid));

        let forecasts = chosen.into_iter().map(|grid| (forecaster.forecast(&grid, true), grid));
        let (forecast, grid) = forecasts
            .min_by(|a, b| a.0.nanoseconds.total_cmp(&b.0.nanoseconds))
            .expect("one rank can always do it all");
        let staging = Staging::choose(forecaster, &grid, &forecast, wishes.stages);
        let target = |(operand, (_, labels)): (usize, &(_, &[Label]))| Target {
            layout: grid.layout(labels),
            stages: staging.and_then(|staging| staging.of_operand(forecaster, &grid, operand)),
        };
        Self {
            strategy: grid.strategy(task),
            result: grid.result_layout(task, forecaster.survey),
            targets: task.operands.iter().enumerate().map(target).collect(),
            staging,
            grid,
            forecast,
        }
    }

    pub fn stages(&self) -> usize {
        self.staging.map_or(1, |staging| staging.count)
    }
}

/// Grids that leave an operand in place, grids of as many ranks as the extents allow, and a single rank.
fn candidates(Forecaster { task, survey, site, .. }: &Forecaster) -> Vec<Grid> {
    let in_place = task.operands.iter().filter_map(|(value, labels)| Grid::of_layout(value.layout.as_ref()?, labels));
    let mut labels = task.labels();
    labels.sort_by_key(|&label| !task.extent(label));
    labels.truncate(MOST_LABELS);
    let shapes = (2..=site.ranks).rev().map(|ranks| shapes(ranks, MOST_AXES, &labels, &|label| task.extent(label)));
    let mut edges = HashMap::new();
    let mut cut = |(label, parts): (Label, usize)| {
        let edges =
            edges.entry((label, parts)).or_insert_with(|| survey.profile(label).cut(0..task.extent(label), parts));
        Cut { label, edges: edges.clone() }
    };
    let largest = shapes.into_iter().find(|shapes| !shapes.is_empty()).unwrap_or_default();
    let balanced = largest.into_iter().map(|shape| Grid(shape.into_iter().map(&mut cut).collect()));
    in_place.chain(balanced).chain([Grid::default()]).collect()
}

/// Every way to give the factors of `ranks` to different labels, in order.
fn shapes(ranks: usize, axes: usize, labels: &[Label], extent: &dyn Fn(Label) -> u64) -> Vec<Vec<(Label, usize)>> {
    if ranks == 1 {
        return vec![Vec::new()];
    }
    let mut all = Vec::new();
    for parts in (if axes == 1 { ranks } else { 2 }..=ranks).rev().filter(|&parts| ranks.is_multiple_of(parts)) {
        for &label in labels.iter().filter(|&&label| extent(label) >= parts as u64) {
            let others: Vec<Label> = labels.iter().copied().filter(|&other| other != label).collect();
            all.extend(
                shapes(ranks / parts, axes - 1, &others, extent)
                    .into_iter()
                    .map(|rest| [&[(label, parts)], &rest[..]].concat()),
            );
        }
    }
    all
}
