//! What a run gives back.

use std::ops::Index;

use goalc_tensor::Tensor;

use super::execute::Finished;
use super::history::RunHistory;

/// A program's results, and an account of the work. `evaluation["name"]` is a result, and panics if there is none.
#[derive(Debug, Clone)]
pub struct Evaluation<T = Tensor> {
    outputs: Vec<(String, T)>,
    history: RunHistory,
}

impl<T> Evaluation<T> {
    pub(super) fn new(Finished { outputs, history }: Finished<T>) -> Self {
        Self { outputs, history }
    }

    pub(super) fn try_map<U>(
        self,
        mut map: impl FnMut(T) -> goalc_base::Result<U>,
    ) -> goalc_base::Result<Evaluation<U>> {
        let outputs = self.outputs.into_iter().map(|(name, value)| Ok((name, map(value)?)));
        Ok(Evaluation { outputs: outputs.collect::<goalc_base::Result<_>>()?, history: self.history })
    }

    /// The result of this name.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|&(known, _)| known == name).map(|(_, tensor)| tensor)
    }

    /// The results, in the order of the program's outputs.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.outputs.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// Takes the results out, in that order, and leaves the account of the work.
    pub fn take(&mut self) -> Vec<(String, T)> {
        std::mem::take(&mut self.outputs)
    }

    /// The multiply-adds that were executed, those by stored zeros included.
    pub fn multiply_adds(&self) -> u64 {
        self.history.multiply_adds()
    }

    /// The steps that ran, with estimated and actual sizes, and why any were planned again.
    pub fn explain(&self) -> String {
        self.history.explain()
    }

    pub(super) fn remarks(&self) -> Vec<String> {
        self.history.0.iter().flat_map(|attempt| &attempt.observed).flat_map(|stage| stage.remarks.clone()).collect()
    }

    /// The time that the steps took, without planning, or moving inputs and results to and from a GPU.
    pub fn seconds(&self) -> f64 {
        self.history.seconds()
    }
}

impl<T> Index<&str> for Evaluation<T> {
    type Output = T;

    fn index(&self, name: &str) -> &T {
        self.get(name).unwrap_or_else(|| panic!("the program has no output `{name}`"))
    }
}
