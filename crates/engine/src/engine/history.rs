//! The record of a run: the plans that it followed, and what each of their stages did.

use goalc_planner::plan::{Observed, Plan};

/// One plan that was followed, what its stages did, and why it was left before its end.
#[derive(Debug, Clone)]
pub(crate) struct PlanAttempt {
    pub plan: Plan,
    pub observed: Vec<Observed>,
    pub left_because: Option<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct RunHistory(pub Vec<PlanAttempt>);

impl RunHistory {
    fn stages(&self) -> impl Iterator<Item = &Observed> {
        self.0.iter().flat_map(|attempt| &attempt.observed)
    }

    pub fn multiply_adds(&self) -> u64 {
        self.stages().map(|stage| stage.multiply_adds).sum()
    }

    pub fn seconds(&self) -> f64 {
        self.stages().map(|stage| stage.seconds).sum()
    }

    pub fn explain(&self) -> String {
        let of_attempt = |PlanAttempt { plan, observed, left_because }: &PlanAttempt| {
            let ending = left_because.iter().map(|reason| format!("planned again, because {reason}\n"));
            plan.explain(Some(observed)).into_iter().chain(ending).collect::<String>()
        };
        self.0.iter().map(of_attempt).collect()
    }
}
