//! The time, traffic and memory that a grid would take, from a survey.

use goalc_planner::plan::Cluster;
use goalc_schedule::model::{KernelCosts, Link};
use goalc_tensor::storage::forms::coordinates::entry_bytes;
use goalc_tensor::storage::forms::dense::volume;

use super::grid::{Cut, Grid};
use super::moving::FEW_ELEMENTS;
use super::survey::{Kind, Survey, Task};
use crate::distribute::layout::part_between;

/// A parcel costs as many kernel calls as this: it is cut out, unpacked and multiplied.
const CALLS_PER_PARCEL: f64 = 3.0;
/// A rank is worth using only for work that takes as long as so many parcels.
const PARCELS_TO_REPAY: f64 = 16.0;
/// Nor is a tensor spread more thinly than so many entries a rank.
const FEWEST_PLACED: f64 = 1024.0;
/// Nanoseconds for an entry that is only to be placed: so many that nothing outweighs an even spread.
const PLACED_ENTRY: f64 = 1e5;
/// The bytes that the coordinates of an entry take in a message, typically.
pub const CODED_INDEX_BYTES: f64 = 2.0;
/// The most entries of a sample that are tried against one grid, beyond some for each rank.
const TRIED: usize = 1024;
const MOST_BANDS: usize = 32;

/// The ranks that a task is divided for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Site {
    pub ranks: usize,
    pub spans_hosts: bool,
    pub link: Link,
    pub costs: KernelCosts,
    /// The bytes that one operation may take on a rank.
    pub limit: Option<u64>,
    /// The bytes that messages and copies of operands may take on a rank, beside that.
    pub transit: Option<u64>,
}

/// One operand on an average rank of a grid.
#[derive(Debug, Clone, Copy, Default)]
pub struct Load {
    pub held_bytes: f64,
    pub received_bytes: f64,
    pub reading: f64,
    /// Whether some copies evidently need only a part.
    pub is_banded: bool,
}

#[derive(Debug, Clone)]
pub struct Forecast {
    pub loads: Vec<Load>,
    /// The nanoseconds of arithmetic on an average rank.
    pub computing: f64,
    /// The entries of what an average rank computes, and their bytes.
    pub results: f64,
    pub result_bytes: f64,
    /// The work of the busiest rank over the mean.
    pub imbalance: f64,
    pub nanoseconds: f64,
}

impl Forecast {
    /// The nanoseconds of the busiest rank's kernels.
    pub fn kernels(&self) -> f64 {
        self.computing * self.imbalance + self.loads.iter().map(|load| load.reading).sum::<f64>()
    }
}

/// Nanoseconds for each entry or element, as multiples of the kernels' costs.
impl Site {
    fn reading(&self, dense: bool) -> f64 {
        if dense { 0.5 * self.costs.dense_element } else { 1.5 * self.costs.sparse_entry }
    }

    /// A dense result is cleared first.
    fn writing(&self, dense: bool) -> f64 {
        if dense { 2.0 * self.costs.dense_element } else { self.costs.sparse_entry }
    }

    /// Into a parcel and out of it.
    fn packing(&self, dense: bool) -> f64 {
        if dense { 3.0 * self.costs.dense_element } else { 2.0 * self.costs.sparse_entry }
    }

    /// What the planner needs to know of it.
    pub fn cluster(&self) -> Option<Cluster> {
        (self.ranks > 1).then(|| Cluster {
            ranks: self.ranks as f64,
            byte: self.moving(8) / 8.0,
            latency: self.parcel(),
        })
    }

    pub fn parcel(&self) -> f64 {
        CALLS_PER_PARCEL * self.costs.call + self.link.latency
    }

    /// On the link, and at both of its ends.
    pub fn byte(&self) -> f64 {
        self.link.gap_per_byte + 2.0 * self.link.overhead_per_byte
    }

    /// An element's whole way from one rank's array to another's.
    pub fn moving(&self, element_bytes: usize) -> f64 {
        self.packing(true) + element_bytes as f64 * self.byte()
    }

    /// Adding a term to a result. Sparse terms are joined and sorted.
    pub fn adding(&self, dense: bool) -> f64 {
        if dense { 2.0 * self.costs.dense_element } else { 3.75 * self.costs.sparse_entry }
    }
}

/// The cell of each tried entry along some cuts, and how many cells there are.
struct Cells {
    cells: Vec<usize>,
    count: usize,
}

/// A task with its survey. Samples of a pair of sparse operands show whether they are banded, and so meet only in part.
pub struct Forecaster<'a> {
    pub task: &'a Task<'a>,
    pub survey: &'a Survey,
    pub site: Site,
    /// For each operand, the entries of its sample that are tried, each with its band of the longest shared index.
    tried: Vec<Vec<(usize, usize)>>,
}

impl<'a> Forecaster<'a> {
    pub fn new(task: &'a Task, survey: &'a Survey, site: Site) -> Self {
        let shared = task.joins().then(|| task.shared_modes(0)).into_iter().flatten();
        let banded = shared.map(|mode| task.operands[0].1[mode]).max_by_key(|&label| task.extent(label));
        let banded = banded.or(task.gathered_label());
        let edges = banded.map(|label| survey.profile(label).cut(0..task.extent(label), MOST_BANDS));
        let tried = survey.samples.iter().enumerate().map(|(operand, sample)| {
            let indices = banded.and_then(|label| task.mode(operand, label)).map(|mode| &sample.indices[mode]);
            let band =
                |entry: usize| indices.zip(edges.as_ref()).map_or(0, |(all, edges)| part_between(edges, all[entry]));
            let step = (sample.len() / (TRIED + 4 * site.ranks)).max(1);
            (0..sample.len()).step_by(step).map(|entry| (entry, band(entry))).collect()
        });
        Self { task, survey, site, tried: tried.collect() }
    }

    /// The most ranks that the work repays.
    pub fn useful_ranks(&self) -> usize {
        let reading = self.task.values().map(|value| value.size().stored as f64 * self.site.reading(value.is_dense()));
        let useful = match self.task.kind {
            Kind::Placement => self.survey.work / FEWEST_PLACED,
            _ => {
                (self.survey.work * self.multiply_add() + reading.sum::<f64>())
                    / (PARCELS_TO_REPAY * self.site.parcel())
            }
        };
        // Memory may need more ranks than time does.
        if self.site.transit.is_some() { self.site.ranks } else { (useful as usize).clamp(1, self.site.ranks) }
    }

    fn multiply_add(&self) -> f64 {
        match self.task.values().filter(|value| value.is_dense()).count() {
            0 => self.site.costs.scalar_multiply_add,
            some if some < self.task.operands.len() => self.site.costs.vector_multiply_add,
            _ if self.task.kind == Kind::Product && self.task.operands.len() > 1 => self.site.costs.gemm_multiply_add,
            _ => 0.0,
        }
    }

    /// Whether the grid lets an operand's copies fetch only the positions that their entries meet.
    pub fn allows_halo(&self, operand: usize, grid: &Grid) -> bool {
        let (value, is_cut) = (self.task.operands[operand].0, !self.sides(operand, grid).0.is_empty());
        self.task.gathered_label().is_some()
            && value.is_dense()
            && !is_cut
            && !value.is_everywhere(self.site.ranks)
            && grid.terms(self.task.out) == 1
    }

    fn cells(&self, operand: usize, cuts: &[&Cut]) -> Cells {
        let mut cells = vec![0; self.tried[operand].len()];
        for cut in cuts {
            let indices = &self.survey.samples[operand].indices[self.task.mode(operand, cut.label).unwrap_or_default()];
            for (cell, &(entry, _)) in cells.iter_mut().zip(&self.tried[operand]) {
                *cell = *cell * cut.parts() + part_between(&cut.edges, indices[entry]);
            }
        }
        Cells { cells, count: cuts.iter().map(|cut| cut.parts()).product() }
    }

    /// The entries of a sample in each cell and band. `merged` bands count as one.
    fn counts(&self, operand: usize, cells: &Cells, merged: usize) -> Vec<[f64; MOST_BANDS]> {
        let mut counts = vec![[0.0; MOST_BANDS]; cells.count];
        cells.cells.iter().zip(&self.tried[operand]).for_each(|(&cell, (_, band))| counts[cell][band / merged] += 1.0);
        counts
    }

    /// The cuts of an operand's own labels, and the others.
    fn sides<'g>(&self, operand: usize, grid: &'g Grid) -> (Vec<&'g Cut>, Vec<&'g Cut>) {
        grid.0.iter().partition(|cut| self.task.mode(operand, cut.label).is_some())
    }

    /// The entries of an operand that all ranks together hold, and those of them that they must be sent.
    fn traffic(&self, operand: usize, grid: &Grid) -> (f64, f64) {
        let (value, (own, foreign)) = (self.task.operands[operand].0, self.sides(operand, grid));
        let (stored, copies) = (value.size().stored as f64, foreign.iter().map(|cut| cut.parts()).product::<usize>());
        // A band counts as empty only if the sample would hardly have missed it.
        let has_halo = copies > 1 && self.allows_halo(operand, grid);
        let partner = Some(1 - operand.min(1)).filter(|_| self.task.joins() && copies > 1 || has_halo);
        let merged = partner.map_or(1, |partner| (8 * copies * MOST_BANDS).div_ceil(self.tried[partner].len().max(1)));
        let met = partner
            .filter(|_| merged < MOST_BANDS)
            .map(|partner| self.counts(partner, &self.cells(partner, &foreign), merged));
        let wants = |copy: usize, band: usize| met.as_ref().is_none_or(|met| met[copy][band / merged] > 0.0);
        let wanting: Vec<usize> =
            (0..MOST_BANDS).map(|band| (0..copies).filter(|&copy| wants(copy, band)).count()).collect();
        let places: Vec<[usize; 2]> = grid.0.iter().fold(vec![[0; 2]], |places, cut| {
            let side = usize::from(self.task.mode(operand, cut.label).is_none());
            let refined = |mut place: [usize; 2], part: usize| {
                place[side] = place[side] * cut.parts() + part;
                place
            };
            places.into_iter().flat_map(|place| (0..cut.parts()).map(move |part| refined(place, part))).collect()
        });
        let (mut held, mut staying) = (0, 0);
        for (&cell, &(entry, band)) in self.cells(operand, &own).cells.iter().zip(&self.tried[operand]) {
            let place = places.get(self.survey.samples[operand].holders[entry]);
            held += wanting[band];
            staying += usize::from(place.is_some_and(|&[own, copy]| own == cell && wants(copy, band)));
        }
        let mut weight = stored / self.tried[operand].len().max(1) as f64;
        if let Some(label) = self.task.gathered_label().filter(|_| has_halo) {
            // Within its bands, a copy's entries are taken to fall at random.
            let positions = self.task.extent(label) as f64 * held as f64 * weight / stored;
            weight *= -(-(self.task.operands[1 - operand].0.size().stored as f64) / positions.max(1.0)).exp_m1();
        }
        (held as f64 * weight, (held - staying) as f64 * weight)
    }

    /// The work of the busiest rank over the mean, if the cuts' indices were independent.
    pub fn plain_imbalance(&self, grid: &Grid) -> f64 {
        let of_cut = |cut: &Cut| {
            let shares = cut.edges.windows(2).map(|pair| self.survey.profile(cut.label).share(pair[0]..pair[1]));
            (shares.fold(0.0, f64::max) * cut.parts() as f64).max(1.0)
        };
        grid.0.iter().map(of_cut).product()
    }

    /// How much more work than that the samples show in the busiest cell, beyond what chance would.
    fn correlation(&self, grid: &Grid) -> f64 {
        let lead = self.task.lead();
        if grid.0.len() < 2 || self.task.operands[lead].0.is_dense() {
            return 1.0;
        }
        let (own, mut foreign) = self.sides(lead, grid);
        foreign.retain(|_| self.task.joins());
        let first = self.counts(lead, &self.cells(lead, &own), 1);
        let second =
            if self.task.joins() { self.counts(1, &self.cells(1, &foreign), 1) } else { vec![[1.0; MOST_BANDS]] };
        let joint: Vec<f64> =
            first.iter().flat_map(|a| second.iter().map(move |b| a.iter().zip(b).map(|(a, b)| a * b).sum())).collect();
        let (total, mut expected) = (joint.iter().sum::<f64>().max(1.0), vec![1.0; joint.len()]);
        own.iter().chain(&foreign).rev().fold(1, |stride, cut| {
            let (part, mut sums) = (|cell: usize| cell / stride % cut.parts(), vec![0.0; cut.parts()]);
            joint.iter().enumerate().for_each(|(cell, work)| sums[part(cell)] += work / total);
            expected.iter_mut().enumerate().for_each(|(cell, share)| *share *= sums[part(cell)]);
            stride * cut.parts()
        });
        let largest = |shares: &[f64]| shares.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        let noise = 2.5 * ((first.len() + second.len()) as f64 / self.tried[lead].len().max(1) as f64).sqrt();
        (largest(&joint) / total / largest(&expected) / (1.0 + noise)).max(1.0)
    }

    /// Unless `sampled`, this takes every entry that is not in place to move and the indices to be independent, which is much quicker.
    pub fn forecast(&self, grid: &Grid, sampled: bool) -> Forecast {
        let (task, ranks) = (self.task, grid.ranks() as f64);
        let (site, costs, multiply_add) = (&self.site, &self.site.costs, self.multiply_add());
        let (latency, per_byte) = (site.parcel(), site.byte());
        let dense_operands = task.values().filter(|value| value.is_dense()).count();
        let dtype = task.operands[0].0.dtype;
        let coded = |dense: bool| dtype.size() as f64 + if dense { 0.0 } else { CODED_INDEX_BYTES };
        let moving = |dense: bool| site.packing(dense) + coded(dense) * per_byte;
        let bytes = |shape: &[u64], dense: bool| entry_bytes(if dense { &[] } else { shape }, dtype) as f64;

        let (mut loads, mut overhead) = (Vec::new(), 0.0);
        for (operand, (value, labels)) in task.operands.iter().enumerate() {
            let (dense, copies) =
                (value.is_dense(), self.sides(operand, grid).1.iter().map(|cut| cut.parts() as f64).product::<f64>());
            let all = value.size().stored as f64 * copies;
            let is_in_place = || value.is_everywhere(site.ranks) || value.layout == Some(grid.layout(labels));
            let (held, moved) = match sampled {
                _ if is_in_place() => (all, 0.0),
                true => self.traffic(operand, grid),
                false => (all, all),
            };
            // Each entry of a sparse product's first operand also looks up a row of the second, however short.
            let looking_up = if task.joins() && operand == 0 { 1.25 * costs.sparse_entry } else { 0.0 };
            let reading = held / ranks * (site.reading(dense) + looking_up);
            overhead += reading + moved / ranks * moving(dense) + if moved > 0.0 { copies * latency } else { 0.0 };
            let received_bytes = moved / ranks * coded(dense);
            loads.push(Load {
                held_bytes: held / ranks * bytes(&value.shape, dense),
                received_bytes,
                reading,
                is_banded: held < 0.95 * all,
            });
        }

        let (shape, terms) = (task.extents(task.out), grid.terms(task.out) as f64);
        let imbalance = self.plain_imbalance(grid) * if sampled { self.correlation(grid) } else { 1.0 };
        let (work, window) = (self.survey.work / ranks, volume(&shape) * terms / ranks);
        let (results, dense) = (work.min(window), dense_operands > 0 && work >= window);
        let computing = results * site.writing(dense)
            + work * if task.kind == Kind::Placement { PLACED_ENTRY } else { multiply_add };
        if terms > 1.0 {
            // A small result is reduced by a collective instead.
            let shares = if volume(&shape) > FEW_ELEMENTS { grid.gathered_shares(task.out) as f64 } else { 1.0 };
            overhead += shares * results * (site.adding(dense) + moving(dense) * (1.0 - 1.0 / terms)) + terms * latency;
        }
        if grid.0.iter().any(|cut| task.unwanted.contains(&cut.label)) {
            overhead += results * moving(dense) / 2.0;
        }
        // Blocks that arrive are held twice while they are joined, and so are terms.
        let arriving =
            loads.iter().filter(|load| load.received_bytes > 0.0).map(|load| 2.0 * load.held_bytes).sum::<f64>();
        let result_bytes = results * bytes(&shape, dense);
        let memory = imbalance * (arriving + result_bytes * terms.min(3.0));
        let excess = self.site.limit.map_or(0.0, |limit| (memory / limit.max(1) as f64 - 0.5).max(0.0));
        // Stages shrink the operands in transit, but not a rank's terms beyond its share, nor those that a stage adds.
        let spare = self.site.transit.map_or(f64::INFINITY, |room| room as f64 / 2.0);
        let overflow = (result_bytes * (2.0 - 1.0 / terms) / spare.max(1.0) - 1.0).max(0.0);
        let nanoseconds = (computing * imbalance + overhead) * (1.0 + 4.0 * excess + 100.0 * overflow);
        Forecast { loads, computing, results, result_bytes, imbalance, nanoseconds }
    }
}
