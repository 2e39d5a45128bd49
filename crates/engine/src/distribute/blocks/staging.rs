//! Cuts what an operation sends into stages, to overlap it with computing or to keep it within a rank's memory.

use goalc_tensor::Label;

use super::cost::{Forecast, Forecaster};
use super::grid::{Cut, Grid};
use super::route::{Stages, Target};
use super::survey::Kind;
use crate::distribute::layout::{Layout, Rule, even_edges, refined};

/// With this many stages, the wait for the first and the work on the last are short enough.
const OVERLAPPING_STAGES: f64 = 16.0;
const MOST_STAGES: f64 = 256.0;
const SMALLEST_STAGE: f64 = 32e3;
/// The share of the arithmetic's time that may go into reading the other operands again for each stage.
const STAGING_OVERHEAD: f64 = 0.15;
/// How often a rank holds what arrives in a stage: in a message, beside the next, unpacked, and joined.
const COPIES: f64 = 4.0;
/// Forecasts are for an average rank, so they may fill only this share of the room for what is in transit.
const FORECAST_SHARE: f64 = 0.6;

/// Stages along one index, in which every operand that has it is cut.
#[derive(Debug, Clone, Copy, Hash)]
pub struct Staging {
    pub label: Label,
    pub count: usize,
    /// The stages are packed and delivered in so many schedules, one after another.
    pub rounds: usize,
    /// Whether it is for lack of memory.
    pub is_forced: bool,
}

impl Staging {
    pub fn choose(forecaster: &Forecaster, grid: &Grid, forecast: &Forecast, wished: Option<usize>) -> Option<Self> {
        let choice = Choice { forecaster, grid, forecast };
        let overlapping = choice.overlapping(wished);
        let room = forecaster.site.transit.map_or(f64::INFINITY, |room| FORECAST_SHARE * room as f64);
        match choice.outgoing() + choice.incoming(overlapping.map(|staging| (staging.label, staging.count))) <= room {
            true => overlapping,
            false => choice.within(room),
        }
        .filter(|staging| staging.count > 1)
    }

    /// The stages of an operand, if it has the index. They have about equal work.
    pub fn of_operand(
        &self,
        Forecaster { task, survey, .. }: &Forecaster,
        grid: &Grid,
        operand: usize,
    ) -> Option<Stages> {
        let Self { label, count, .. } = *self;
        let outer = grid.cut_of(label).map_or_else(|| vec![0, task.extent(label)], |cut| cut.edges.clone());
        let mode = task.mode(operand, label)?;
        Some(Stages { mode, count, edges: refined(&outer, |range| survey.profile(label).cut(range, count)) })
    }
}

/// A layout as a target for a tensor of so many `bytes` on the fullest rank, in as many stages as the `room` needs.
pub fn target_within(layout: Layout, bytes: u64, room: Option<u64>) -> Target {
    let wanted = room.map_or(1.0, |room| ((COPIES + 1.0) * bytes as f64 / (FORECAST_SHARE * room as f64)).ceil());
    let ranges = layout.cuts().filter_map(|(mode, rule)| match rule {
        Rule::Edges(edges) => Some((edges[edges.len() - 1] / (edges.len() - 1) as u64, mode, edges)),
        _ => None,
    });
    let stages = ranges.max().and_then(|(length, mode, edges)| {
        let count = wanted.min(MOST_STAGES).min(length as f64) as usize;
        (count > 1).then(|| Stages { mode, count, edges: refined(edges, |range| even_edges(range, count)) })
    });
    Target { layout, stages }
}

struct Choice<'a> {
    forecaster: &'a Forecaster<'a>,
    grid: &'a Grid,
    forecast: &'a Forecast,
}

impl Choice<'_> {
    /// The extent of an index on a rank.
    fn length(&self, label: Label) -> u64 {
        self.forecaster.task.extent(label) / self.grid.cut_of(label).map_or(1, Cut::parts) as u64
    }

    /// The bytes that a rank packs.
    fn outgoing(&self) -> f64 {
        let operands = self.forecaster.task.operands.iter().zip(&self.forecast.loads);
        let moving = operands.filter(|(_, load)| load.received_bytes > 0.0);
        moving.map(|((value, _), _)| value.size().stored as f64 * value.entry_bytes()).sum::<f64>()
            / self.forecaster.site.ranks as f64
    }

    /// The bytes that arrivals take on a rank at once. Terms of a sum take room beside it.
    fn incoming(&self, stages: Option<(Label, usize)>) -> f64 {
        let task = self.forecaster.task;
        let moving = self.forecast.loads.iter().enumerate().filter(|(_, load)| load.received_bytes > 0.0);
        let held =
            moving.map(|(operand, load)| match stages.filter(|&(label, _)| task.mode(operand, label).is_some()) {
                Some((_, count)) => COPIES * load.held_bytes / count as f64,
                None => (COPIES - 1.0) * load.held_bytes,
            });
        let is_summed = stages.is_some_and(|(label, _)| !task.out.contains(&label));
        held.sum::<f64>() + if is_summed { self.forecast.result_bytes } else { 0.0 }
    }

    /// The operand that most needs to move, cut along an index that only it and the result have. Each stage then yields
    /// a finished block of the result, and nothing has to be added up afterwards.
    fn overlapping(&self, wished: Option<usize>) -> Option<Staging> {
        let (Forecaster { task, site, .. }, loads) = (self.forecaster, &self.forecast.loads);
        let own_label = |operand: usize| {
            let is_own =
                |label: &Label| (0..loads.len()).all(|other| (other == operand) == task.mode(other, *label).is_some());
            task.out.iter().copied().filter(is_own).max_by_key(|&label| self.length(label))
        };
        let operands = (0..loads.len()).filter(|_| task.kind == Kind::Product);
        let (load, label) = operands
            .filter_map(|operand| Some((loads[operand], own_label(operand)?)))
            .max_by_key(|(load, _)| load.received_bytes as u64)?;

        let rereading = loads.iter().map(|load| load.reading).sum::<f64>() - load.reading;
        let affordable = 1.0 + STAGING_OVERHEAD * self.forecast.computing / rereading.max(1.0);
        let count = if site.spans_hosts { affordable.min(OVERLAPPING_STAGES) } else { 1.0 };
        let count = wished.unwrap_or(count.min(load.received_bytes / SMALLEST_STAGE) as usize);
        let count = count.min(self.length(label) as usize);
        (count > 1).then_some(Staging { label, count, rounds: 1, is_forced: false })
    }

    /// The fewest stages that fit, along an index of the result if any will do. Otherwise those that come nearest.
    fn within(&self, room: f64) -> Option<Staging> {
        let (task, rounds) = (self.forecaster.task, (4.0 * self.outgoing() / room).ceil().min(MOST_STAGES) as usize);
        let along = |label: Label| {
            let most = (self.length(label) as f64).clamp(1.0, MOST_STAGES) as usize;
            let bytes =
                |count: usize| self.outgoing() / rounds.clamp(1, count) as f64 + self.incoming(Some((label, count)));
            // Where no count fits, the last few percent are not worth hundreds of stages.
            let enough = room.max(1.1 * bytes(most));
            let count = (1..most).find(|&count| bytes(count) <= enough).unwrap_or(most);
            let rank = (bytes(count).max(room) as u64, !task.out.contains(&label), count);
            (rank, Staging { label, count, rounds: rounds.clamp(1, count), is_forced: true })
        };
        task.labels().into_iter().map(along).min_by_key(|(rank, _)| *rank).map(|(_, staging)| staging)
    }
}
