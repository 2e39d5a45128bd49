//! Chooses how to divide an operation. Every rank makes the same choice, from the same survey.

use goalc_tensor::Label;
use hashbrown::HashMap;

use super::cost::{Forecast, Forecaster};
use super::grid::{Cut, Grid, Strategy};
use super::route::Target;
use super::staging::Staging;
use crate::distribute::layout::Layout;

/// The longest indices that a grid may cut, and how many of them at once.
const MOST_LABELS: usize = 8;
const MOST_AXES: usize = 3;
/// The grids of several axes that are tried against the samples.
const SHORTLIST: usize = 24;

/// A grid may leave ranks idle, if a smaller count has better factors: up to so many, and no more than one in seven.
const MOST_IDLE: usize = 4;
/// Fetching only some positions of an array must save this share of it to repay picking them out.
const SAVED_BY_HALO: f64 = 0.25;

/// What a caller insists on, where the operation allows it.
#[derive(Debug, Clone, Copy, Default, Hash)]
pub struct Wishes {
    pub strategy: Option<Strategy>,
    pub stages: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Division {
    pub grid: Grid,
    pub strategy: Strategy,
    pub targets: Vec<Target>,
    pub staging: Option<Staging>,
    /// The operand of which each rank fetches only the positions that it needs.
    pub halo: Option<usize>,
    pub result: Layout,
    pub forecast: Forecast,
}

impl Division {
    pub fn choose(forecaster: &Forecaster, wishes: Wishes) -> Self {
        let task = forecaster.task;
        let most = if wishes.strategy.is_some() { forecaster.site.ranks } else { forecaster.useful_ranks() };
        let mut grids = candidates(forecaster, most);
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
        let saves = |operand: &usize| {
            let value = task.operands[*operand].0;
            let whole = value.size().stored as f64 * value.entry_bytes();
            forecaster.allows_halo(*operand, &grid)
                && forecast.loads[*operand].held_bytes < (1.0 - SAVED_BY_HALO) * whole
        };
        let halo = (0..task.operands.len()).find(saves).filter(|_| staging.is_none_or(|staging| !staging.is_forced));
        Self { halo, ..Self::of_grid(forecaster, grid, forecast, staging.filter(|_| halo.is_none())) }
    }

    pub fn of_grid(forecaster: &Forecaster, grid: Grid, forecast: Forecast, staging: Option<Staging>) -> Self {
        let task = forecaster.task;
        let target = |(operand, (_, labels)): (usize, &(_, &[Label]))| Target {
            layout: grid.layout(labels),
            stages: staging.and_then(|staging| staging.of_operand(forecaster, &grid, operand)),
        };
        Self {
            strategy: grid.strategy(task),
            result: grid.result_layout(task, forecaster.survey),
            targets: task.operands.iter().enumerate().map(target).collect(),
            staging,
            halo: None,
            grid,
            forecast,
        }
    }
}

/// Grids that leave an operand in place, grids of nearly as many ranks as `most` and the extents allow, and a single rank.
fn candidates(Forecaster { task, survey, .. }: &Forecaster, most: usize) -> Vec<Grid> {
    let in_place = task.operands.iter().filter_map(|(value, labels)| Grid::of_layout(value.layout.as_ref()?, labels));
    let mut labels = task.labels();
    labels.sort_by_key(|&label| !task.extent(label));
    labels.truncate(MOST_LABELS);
    let points = labels.iter().take(MOST_AXES).fold(1, |all: u64, &label| all.saturating_mul(task.extent(label)));
    let counts = (2..=most.min(points.try_into().unwrap_or(most))).rev();
    let shapes = counts.map(|ranks| shapes(ranks, MOST_AXES, &labels, &|label| task.extent(label)));
    let mut edges = HashMap::new();
    let mut cut = |(label, parts): (Label, usize)| {
        let edges =
            edges.entry((label, parts)).or_insert_with(|| survey.profile(label).cut(0..task.extent(label), parts));
        Cut { label, edges: edges.clone() }
    };
    // A power of two has the best factors already.
    let tried = if most.is_power_of_two() { 1 } else { 1 + (most / 7).min(MOST_IDLE) };
    let largest = shapes.filter(|shapes| !shapes.is_empty()).take(tried).flatten();
    let balanced = largest.map(|shape| Grid(shape.into_iter().map(&mut cut).collect()));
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
