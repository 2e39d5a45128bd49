//! A network's plan, as users see and store it: the path, the sliced labels, and what they cost.
//!
//! The costs are worked out here from the network itself, so they hold for plans from other tools too.

use std::fmt;

use goalc_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::hypergraph::log_sum;
use super::{Network, Path};
use crate::stored;

const FORMAT: stored::Format = stored::Format { name: "goalc network plan", version: 1 };

/// The order of a network's contractions and the labels to slice, with their cost.
///
/// `Display` gives a summary, and `{:#}` adds every step.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct NetworkPlan {
    #[serde(flatten)]
    header: stored::Header,
    path: Path,
    sliced: Vec<String>,
    log10_multiply_adds: f64,
    log2_largest: f64,
    log2_slices: f64,
    /// The multiply-adds over those of the same path without slicing.
    log2_slicing_overhead: f64,
    /// The most elements that the results of one slice hold at once.
    log2_workspace: f64,
    steps: Vec<Step>,
    #[serde(skip)]
    largest_elements: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
struct Step {
    /// The labels of the result, without those that are sliced.
    modes: Vec<String>,
    log2_elements: f64,
    /// In one slice.
    log10_multiply_adds: f64,
}

/// What a file must give; the rest is worked out again.
#[derive(Deserialize)]
struct Choices {
    path: Path,
    #[serde(default)]
    sliced: Vec<String>,
}

/// The logarithm of a product of extents. The product is exact while it fits 53 bits, and is restarted before it would
/// overflow.
fn log2_product(extents: impl Iterator<Item = u64>) -> f64 {
    let (mut log, mut product) = (0.0, 1.0);
    for extent in extents {
        product *= extent as f64;
        if product > 1e250 {
            (log, product) = (log + f64::log2(product), 1.0);
        }
    }
    log + product.log2()
}

/// The logarithm of a sum, from the logarithms of its terms.
fn log2_total(logs: impl Iterator<Item = f64>) -> f64 {
    logs.reduce(log_sum).unwrap_or(0.0)
}

impl NetworkPlan {
    /// Checks and prices a path and a slicing of your own.
    ///
    /// Inputs count from 0, and each pair's result takes the next number.
    pub fn new(network: &Network, path: Vec<[usize; 2]>, sliced: &[impl AsRef<str>]) -> Result<Self> {
        let (inputs, steps) = (network.inputs.len(), path.len());
        if steps + 1 != inputs {
            return Err(Error::rejected(format!(
                "{inputs} tensors take {} steps, but the path has {steps}",
                inputs - 1
            )));
        }
        let mut used = vec![false; inputs + steps];
        for (step, tensor) in path.iter().enumerate().flat_map(|(step, pair)| pair.map(|tensor| (step, tensor))) {
            if tensor >= inputs + step || std::mem::replace(&mut used[tensor], true) {
                let cause = "which is used twice or does not exist yet";
                return Err(Error::rejected(format!("step {step} of the path takes tensor {tensor}, {cause}")));
            }
        }
        let number = |name: &str| {
            let unknown = || Error::rejected(format!("the plan slices `{name}`, which is not a label of the network"));
            network.names.iter().position(|known| known == name).ok_or_else(unknown)
        };
        let sliced: Vec<usize> = sliced.iter().map(|name| number(name.as_ref())).collect::<Result<_>>()?;
        Ok(Self::of(network, path, &sliced))
    }

    /// Prices a path that is known to be valid.
    pub(super) fn of(network: &Network, path: Path, sliced: &[usize]) -> Self {
        let mut is_sliced = vec![false; network.names.len()];
        sliced.iter().for_each(|&label| is_sliced[label] = true);
        let sliced: Vec<usize> = (0..is_sliced.len()).filter(|&label| is_sliced[label]).collect();
        let size = |labels: &[usize]| log2_product(labels.iter().map(|&label| network.extents[label]));
        let unsliced = |labels: &[usize]| Vec::from_iter(labels.iter().copied().filter(|&label| !is_sliced[label]));
        let names = |labels: &[usize]| labels.iter().map(|&label| network.names[label].clone()).collect();
        // How many remaining tensors have each label. The output counts as one.
        let mut holders = vec![0usize; is_sliced.len()];
        network.inputs.iter().flatten().chain(&network.output).for_each(|&label| holders[label] += 1);
        let mut tensors = network.inputs.clone();
        let mut steps: Vec<Step> = Vec::new();
        // The logarithm of each step's multiply-adds: in one slice, and without slicing.
        let (mut work, mut whole_work) = (Vec::new(), Vec::new());
        // The results that are not yet used, each with the logarithm of its size.
        let mut alive = Vec::new();
        let mut log2_workspace = 0.0;
        let mut largest_elements = 1;
        for &[a, b] in &path {
            let mut labels = [std::mem::take(&mut tensors[a]), std::mem::take(&mut tensors[b])].concat();
            labels.iter().for_each(|&label| holders[label] -= 1);
            labels.sort_unstable();
            labels.dedup();
            whole_work.push(size(&labels));
            work.push(size(&unsliced(&labels)));
            labels.retain(|&label| holders[label] > 0);
            labels.iter().for_each(|&label| holders[label] += 1);
            let modes = unsliced(&labels);
            let elements = modes.iter().fold(1u64, |product, &label| product.saturating_mul(network.extents[label]));
            largest_elements = largest_elements.max(elements);
            alive.push((tensors.len(), size(&modes)));
            log2_workspace = log2_total(alive.iter().map(|&(_, size)| size)).max(log2_workspace);
            alive.retain(|&(tensor, _)| tensor != a && tensor != b);
            let log10_multiply_adds = work[steps.len()] * std::f64::consts::LOG10_2;
            steps.push(Step { modes: names(&modes), log2_elements: size(&modes), log10_multiply_adds });
            tensors.push(labels);
        }
        let log2_slices = size(&sliced);
        let total = log2_total(work.into_iter()) + log2_slices;
        let only_result = || size(&unsliced(&network.output));
        Self {
            header: stored::Header::new(FORMAT),
            path,
            sliced: names(&sliced),
            log10_multiply_adds: total * std::f64::consts::LOG10_2,
            log2_largest: steps.iter().map(|step| step.log2_elements).reduce(f64::max).unwrap_or_else(only_result),
            log2_slices,
            log2_slicing_overhead: (total - log2_total(whole_work.into_iter())).max(0.0),
            log2_workspace,
            steps,
            largest_elements,
        }
    }

    /// Reads a plan for `network`: one that [`NetworkPlan::write`] wrote, or any JSON object with a `path`.
    pub fn read(network: &Network, file: &std::path::Path) -> Result<Self> {
        let Choices { path, sliced } = stored::read(file, FORMAT)?;
        Self::new(network, path, &sliced)
    }

    /// Whether a file is meant as a network's plan, and not as a program's.
    #[doc(hidden)]
    pub fn is_stored_in(file: &std::path::Path) -> Result<bool> {
        let fields: serde_json::Value =
            serde_json::from_str(goalc_base::files::read_text(file)?.trim_start_matches('\u{feff}'))
                .unwrap_or_default();
        Ok(fields.get("path").is_some() || fields["format"] == FORMAT.name)
    }

    /// Writes the plan and its report as JSON.
    pub fn write(&self, file: &std::path::Path) -> Result<()> {
        stored::write(file, self)
    }

    /// The pairs to contract. Inputs count from 0, and each result takes the next number.
    pub fn path(&self) -> &[[usize; 2]] {
        &self.path
    }

    /// The labels that each slice fixes to one value.
    pub fn sliced(&self) -> &[String] {
        &self.sliced
    }

    /// The multiply-adds of all slices, taking every tensor to be dense.
    pub fn log10_multiply_adds(&self) -> f64 {
        self.log10_multiply_adds
    }

    /// The elements of the largest result of a step, in one slice.
    pub fn log2_largest(&self) -> f64 {
        self.log2_largest
    }

    pub(super) fn largest_elements(&self) -> u64 {
        self.largest_elements
    }
}

impl fmt::Display for NetworkPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.alternate() {
            writeln!(f, "{:>6}  {:>13}  {:>13}  {:>8}  modes", "result", "operands", "multiply-adds", "elements")?;
            for (number, ([a, b], step)) in (self.path.len() + 1..).zip(self.path.iter().zip(&self.steps)) {
                let (work, size) =
                    (format!("10^{:.2}", step.log10_multiply_adds), format!("2^{:.1}", step.log2_elements));
                writeln!(f, "{number:>6}  {a:>6} {b:>6}  {work:>13}  {size:>8}  {}", step.modes.join(" "))?;
            }
        }
        writeln!(f, "steps          {}", self.path.len())?;
        writeln!(f, "multiply-adds  10^{:.3}", self.log10_multiply_adds)?;
        writeln!(f, "largest        2^{:.2} elements", self.log2_largest)?;
        write!(f, "workspace      2^{:.2} elements", self.log2_workspace)?;
        if !self.sliced.is_empty() {
            write!(f, "\nslices         2^{:.2}, over {}", self.log2_slices, self.sliced.join(" "))?;
            write!(f, "\noverhead       2^{:.2} times the same path unsliced", self.log2_slicing_overhead)?;
        }
        Ok(())
    }
}
