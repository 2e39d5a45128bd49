//! A plan as it is saved: the planner's decisions, and the figures that they rest on.
//!
//! The decisions are the steps, the loops, and the piece of each step that an iteration computes. What follows from
//! them, such as slicing, skipping, mirroring and freeing, is worked out again when a plan is read.

use std::path::Path;
use std::sync::Arc;

use goalc_base::{Error, Result, files};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cost::Prices;
use super::estimate::Estimate;
use super::fusion;
use super::masks::needs;
use super::pieces::Group;
use super::settings::Settings;
use super::stage::{Action, Binding, Loop, Stage};
use super::steps::{Plan, Steps, checksum};
use super::tiles::Tiles;
use crate::ir::graph::{Graph, NodeId, Origin};
use crate::stored;

const FORMAT: stored::Format = stored::Format { name: "goalc program plan", version: 3 };

#[derive(Serialize, Deserialize)]
struct File<P> {
    #[serde(flatten)]
    header: stored::Header,
    checksum: u32,
    plan: P,
}

#[derive(Serialize, Deserialize)]
struct Decisions {
    /// The checksum of the program's graph.
    program: u32,
    options: Settings,
    steps: Graph,
    /// The program's own graph, if the steps hold only for finite values.
    as_written: Option<Graph>,
    /// The steps whose two operands go to the kernel in reverse.
    reversed: Vec<NodeId>,
    stages: Vec<SavedStage>,
    /// One of each for every step.
    origins: Vec<Origin>,
    sizes: Vec<Size>,
    peak_bytes: f64,
}

#[derive(Serialize, Deserialize)]
struct SavedStage {
    /// The steps that exist whole afterwards.
    results: Vec<NodeId>,
    loops: Vec<Loop>,
    ordered_loops: usize,
    /// The steps that are computed, each with the loop that runs over each of its labels.
    pieces: Vec<(NodeId, Binding)>,
    nanoseconds: f64,
    multiply_adds: f64,
    bytes: f64,
}

/// What a step's result is expected to be like. A run that finds otherwise plans again.
#[derive(Serialize, Deserialize)]
struct Size {
    entries: f64,
    dense: bool,
    mapped: bool,
    /// For each mode, the positions that have entries, and how unevenly they have them.
    occupancy: Vec<(f64, f64)>,
    tiles: Option<Tiles>,
}

impl Decisions {
    fn of(steps: &Steps) -> Self {
        let stage = |stage: &Stage| {
            let computed = stage.tasks.iter().filter(|task| matches!(task.action, Action::Compute(_)));
            SavedStage {
                results: stage.results().collect(),
                loops: stage.loops.clone(),
                ordered_loops: stage.ordered_loops,
                pieces: computed.map(|task| (task.node, task.binding.clone())).collect(),
                nanoseconds: stage.nanoseconds,
                multiply_adds: stage.multiply_adds,
                bytes: stage.bytes,
            }
        };
        let size = |estimate: &Estimate| Size {
            entries: estimate.entries,
            dense: estimate.dense,
            mapped: estimate.is_mapped,
            occupancy: estimate.modes.iter().map(|mode| (mode.occupied, mode.skew)).collect(),
            tiles: estimate.tiles.as_deref().cloned(),
        };
        Self {
            program: steps.source,
            options: steps.settings,
            steps: steps.graph.clone(),
            as_written: steps.written.clone(),
            reversed: steps.reversed.clone(),
            stages: steps.stages.iter().map(stage).collect(),
            origins: steps.graph.origins.clone(),
            sizes: steps.estimates.iter().map(size).collect(),
            peak_bytes: steps.peak_bytes,
        }
    }

    fn into_steps(self) -> Steps {
        let Self { program: source, options: settings, as_written: written, reversed, peak_bytes, .. } = self;
        let graph = Graph { origins: self.origins, ..self.steps };
        let estimate = |(id, Size { entries, dense, mapped, occupancy, tiles }): (NodeId, Size)| {
            let mut modes = Estimate::uniform(graph[id].shape(), entries, dense).modes;
            modes.iter_mut().zip(occupancy).for_each(|(mode, own)| (mode.occupied, mode.skew) = own);
            Estimate { modes, entries, dense, tiles: tiles.map(Arc::new), is_mapped: mapped }
        };
        let estimates = Vec::from_iter(self.sizes.into_iter().enumerate().map(estimate));
        let (needs, prices) = (needs(&graph, &estimates), Prices::new(settings));
        let mut available = Vec::from_iter(graph.nodes.iter().map(|node| node.is_input()));
        let stage = |SavedStage { results: roots, loops, ordered_loops, pieces, nanoseconds, multiply_adds, bytes }| {
            let (graph, estimates, needs, fused) = (&graph, &estimates[..], &needs[..], Vec::new());
            let group = Group { graph, estimates, needs, terms: &[], prices, available: &available, roots, fused };
            let stage = group.stage_of_pieces(loops, ordered_loops, pieces.into_iter());
            stage.results().for_each(|node| available[node] = true);
            Stage { nanoseconds, multiply_adds, bytes, ..stage }
        };
        let stages: Vec<Stage> = self.stages.into_iter().map(stage).collect();
        let fusions = fusion::find(&graph, &estimates, &stages);
        Steps { graph, written, estimates, stages, fusions, reversed, peak_bytes, settings, source }
    }
}

fn checked<P: Serialize + DeserializeOwned>(text: &str, name: &str) -> Result<P> {
    let file: File<P> = stored::parse(text, name, FORMAT)?;
    if checksum(&file.plan) != file.checksum {
        return Err(Error::unreadable(format!("{name} has been changed since it was written")));
    }
    Ok(file.plan)
}

impl Plan {
    fn file(&self) -> File<Decisions> {
        let plan = Decisions::of(&self.0);
        File { header: stored::Header::new(FORMAT), checksum: checksum(&plan), plan }
    }

    fn parse(text: &str, name: &str) -> Result<Self> {
        let steps = match stored::parse::<stored::Header>(text, name, FORMAT)?.version {
            Some(3) => checked::<Decisions>(text, name)?.into_steps(),
            _ => checked::<Steps>(text, name)?,
        };
        Ok(Self(Arc::new(steps)))
    }

    /// The plan as JSON, to keep or to send to another process.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.file()).expect("plans hold only what JSON can")
    }

    /// The inverse of [`Plan::to_json`].
    pub fn from_json(text: &str) -> Result<Self> {
        Self::parse(text, "the text")
    }

    /// Writes the plan as JSON.
    pub fn write(&self, path: &Path) -> Result<()> {
        stored::write(path, &self.file())
    }

    /// Reads what [`Plan::write`] wrote.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&files::read_text(path)?, &path.display().to_string())
    }
}
