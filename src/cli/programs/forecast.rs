//! `--plan-ranks`: predicts a program's time on ranks that are not at hand.

use std::path::PathBuf;

use goalc::Result;
use goalc::runtime::{Communicator, Options};
use goalc::tensor::{Inputs, Ranks};

use super::evaluate::read_all;
use super::options::{ProgramFor, RunArgs};
use super::ranks::start_threads;

/// Up to so many ranks really run the program, as threads, so that their schedules have the true sizes.
const MOST_RUN: usize = 64;

impl RunArgs {
    /// The predicted seconds of the first run, if they are wanted.
    pub fn forecast(
        &self,
        program_for: ProgramFor,
        files: &[(String, PathBuf)],
        options: &Options,
    ) -> Result<Option<f64>> {
        let Some(count) = self.rank_args.plan_ranks.map(|count| count as usize) else { return Ok(None) };
        let (engine, machine) = (self.planning.engine(), options.machine.clone().unwrap_or_default());
        if count > MOST_RUN {
            let entries = read_all(files.to_vec(), &self.reading, None)?;
            let program = program_for(&Vec::from_iter(entries.iter().map(|(_, input)| input.shape().len())))?;
            let ranks = self.rank_args.configured(Ranks::for_forecast(count, &machine)?)?;
            let inputs = Inputs::assemble(&program, entries)?;
            return engine
                .forecast_on(ranks, &program, &inputs, |ranks| self.rank_args.emitting(ranks))
                .map(|own| Some(own.seconds));
        }
        let mut options = options.clone();
        options.machine = Some(machine);
        let on_rank = |world: &Communicator| {
            // The process's own pool may have no thread but the one that waits here.
            let _pool = start_threads(world, None)?;
            let mut ranks = self.rank_args.configured(Ranks::new(world))?;
            let (program, shares) = self.read_shares(&mut ranks, program_for, files)?;
            let (plan, inputs) = self.planned(&mut ranks, &program, shares)?;
            let mut ranks = self.rank_args.emitting(ranks);
            ranks.start_forecast();
            self.run_once(&mut ranks, &plan, inputs).map(|_| ranks.forecast())
        };
        Communicator::threads(count, &options, on_rank).map(|all| all[0])
    }
}
