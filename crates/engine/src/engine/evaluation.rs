//! What a run gives back.

use std::ops::Index;

use goalc_planner::plan::Observed;
use goalc_tensor::Tensor;

use super::execute::{Finished, Leg};

/// A program's results, and an account of the work. `evaluation["name"]` is a result, and panics if there is none.
#[derive(Debug, Clone)]
pub struct Evaluation<T = Tensor> {
    outputs: Vec<(String, T)>,
    course: Course,
}

/// The plans that a run followed, and what each stage did.
#[derive(Debug, Clone)]
pub(crate) struct Course(pub Vec<Leg>);

impl Course {
    fn stages(&self) -> impl Iterator<Item = &Observed> {
        self.0.iter().flat_map(|leg| &leg.observed)
    }

    pub fn multiply_adds(&self) -> u64 {
        self.stages().map(|stage| stage.multiply_adds).sum()
    }

    pub fn explain(&self) -> String {
        let leg = |Leg { plan, observed, left_because }: &Leg| {
            let ending = left_because.iter().map(|reason| format!("planned again, because {reason}\n"));
            plan.explain(Some(observed)).into_iter().chain(ending).collect::<String>()
        };
        self.0.iter().map(leg).collect()
    }
}

impl<T> Evaluation<T> {
    pub(super) fn new(Finished { outputs, course }: Finished<T>) -> Self {
        Self { outputs, course }
    }

    pub(super) fn try_map<U>(
        self,
        mut map: impl FnMut(T) -> goalc_base::Result<U>,
    ) -> goalc_base::Result<Evaluation<U>> {
        let outputs = self.outputs.into_iter().map(|(name, value)| Ok((name, map(value)?)));
        Ok(Evaluation { outputs: outputs.collect::<goalc_base::Result<_>>()?, course: self.course })
    }

    /// The result of this name.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|&(known, _)| known == name).map(|(_, tensor)| tensor)
    }

    /// The results, in the order of the program's outputs.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.outputs.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The multiply-adds that were executed, those by stored zeros included.
    pub fn multiply_adds(&self) -> u64 {
        self.course.multiply_adds()
    }

    /// The steps that ran, with estimated and actual sizes, and why any were planned again.
    pub fn explain(&self) -> String {
        self.course.explain()
    }

    /// The time that the steps took, without planning, or moving inputs and results to and from a GPU.
    pub fn seconds(&self) -> f64 {
        self.course.stages().map(|stage| stage.seconds).sum()
    }
}

impl<T> Index<&str> for Evaluation<T> {
    type Output = T;

    fn index(&self, name: &str) -> &T {
        self.get(name).unwrap_or_else(|| panic!("the program has no output `{name}`"))
    }
}
