//! Predicts a program's time on ranks that are not at hand.

use goalc_base::Result;
use goalc_planner::{Plan, Program};
use goalc_schedule::model::Machine;

use super::{Engine, Inputs};
use crate::Ranks;

/// What a program's first run would do on some ranks.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Forecast {
    /// The plan that they would follow.
    pub plan: Plan,
    /// The simulated times of their schedules, one after another, and the predicted times of the work between those.
    pub seconds: f64,
    /// The steps, and how each would be divided.
    pub explanation: String,
}

impl Engine {
    /// Predicts a program's first run on so many ranks of a machine, from inputs that are spread evenly.
    ///
    /// It makes and simulates the schedules that those ranks would run, and computes nothing. Only the shapes of dense
    /// inputs count, so [`Tensor::filled`](goalc_tensor::Tensor::filled) can stand for one that would not fit here.
    pub fn forecast(&self, program: &Program, inputs: &Inputs, ranks: usize, machine: &Machine) -> Result<Forecast> {
        self.forecast_on(Ranks::for_forecast(ranks, machine)?, program, inputs, |ranks| ranks)
    }

    /// The same on [`Ranks::for_forecast`], which `when_planned` may change before the run.
    #[doc(hidden)]
    pub fn forecast_on(
        &self,
        mut ranks: Ranks,
        program: &Program,
        inputs: &Inputs,
        when_planned: impl FnOnce(Ranks) -> Ranks,
    ) -> Result<Forecast> {
        let mut spread = Vec::new();
        for (name, tensor) in &inputs.tensors {
            let value = ranks.foreseen(tensor)?;
            spread.push((name.clone(), self.on(&mut ranks).with_declared_symmetry(program, name, value)?));
        }
        let plan = self.on(&mut ranks).plan(program, &spread)?;
        let mut ranks = when_planned(ranks);
        ranks.start_forecast();
        let remarks = self.on(&mut ranks).run(&plan, spread)?.remarks();
        let explanation = plan.to_string() + "\n" + &remarks.join("\n");
        Ok(Forecast { plan, seconds: ranks.forecast().unwrap_or_default(), explanation })
    }
}
