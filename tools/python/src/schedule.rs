//! Schedules: proving, optimising, simulating and drawing them. Reports cross to Python as JSON.

use std::path::PathBuf;

use goalc::lang::{Instance, Parameter, Template};
use goalc::model::{self, Machine};
use goalc::passes::{self, Pass};
use goalc::{Result, check, schedule as core};
use pyo3::prelude::*;
use serde_json::json;

use crate::error::exception;
use crate::threads;

#[pyclass(frozen, module = "goalc._native")]
#[derive(Clone)]
pub struct Schedule {
    pub template: Template,
    pub instance: Instance,
    pub machine: Option<Machine>,
}

impl Schedule {
    fn new(template: Template) -> Self {
        Self { template, instance: Instance::new(), machine: None }
    }

    /// Expands the whole schedule, and works on it.
    fn whole<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&core::Schedule, &Machine) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let Self { template, mut instance, machine } = self.clone();
        threads::on_pool(py, 1, move || {
            if let Some(machine) = &machine {
                if let Some(topology) = machine.topology.as_ref().filter(|_| template.num_ranks(&instance).is_err()) {
                    instance = instance.clone().ranks(topology.num_ranks());
                }
                instance = instance.clone().hosts(machine.placement(template.num_ranks(&instance)?));
            }
            work(&template.instantiate(&instance)?, &machine.unwrap_or_default())
        })
    }
}

#[pymethods]
impl Schedule {
    #[staticmethod]
    fn parse(py: Python<'_>, text: String) -> PyResult<Self> {
        threads::on_pool(py, 1, || Template::parse("schedule", text)).map(Self::new)
    }

    #[staticmethod]
    fn open(py: Python<'_>, name: PathBuf) -> PyResult<Self> {
        threads::on_pool(py, 1, || Template::open(name)).map(Self::new)
    }

    fn given(
        &self,
        ranks: Option<usize>,
        parameters: Vec<(String, String)>,
        machine: Option<PathBuf>,
    ) -> PyResult<Self> {
        let mut instance = ranks.into_iter().fold(Instance::new(), Instance::ranks);
        for (name, value) in parameters {
            instance = instance.define(&name, value.parse::<Parameter>().map_err(exception)?);
        }
        let machine = machine.map(Machine::open).transpose().map_err(exception)?;
        Ok(Self { template: self.template.clone(), instance, machine })
    }

    fn text(&self, py: Python<'_>) -> PyResult<String> {
        self.whole(py, |schedule, _| Ok(schedule.to_string()))
    }

    fn check(&self, py: Python<'_>) -> PyResult<String> {
        self.whole(py, |schedule, _| Ok(json!([schedule.totals(), check::check(schedule)?]).to_string()))
    }

    fn optimize(&self, py: Python<'_>, passes: Option<Vec<String>>) -> PyResult<(Self, String)> {
        let passes = passes.map_or(Ok(Pass::ALL.to_vec()), |names| names.iter().map(|name| name.parse()).collect());
        let passes = passes.map_err(exception)?;
        let (template, report) = self.whole(py, move |schedule, machine| {
            let (optimized, report) = passes::optimize(schedule, machine, &passes)?;
            Ok((Template::parse("optimised schedule", optimized.to_string())?, json!(report).to_string()))
        })?;
        Ok((Self { machine: self.machine.clone(), ..Self::new(template) }, report))
    }

    fn simulate(&self, py: Python<'_>) -> PyResult<Vec<u64>> {
        self.whole(py, |schedule, machine| Ok(model::simulate(schedule, machine)?.per_rank().to_vec()))
    }

    fn draw_timeline(&self, py: Python<'_>, title: String) -> PyResult<String> {
        self.whole(py, move |schedule, machine| {
            model::draw_timelines(&[(&title, schedule, &model::simulate(schedule, machine)?)])
        })
    }

    fn draw_graph(&self, py: Python<'_>) -> PyResult<String> {
        self.whole(py, |schedule, _| model::draw_graph(schedule))
    }
}

#[pyfunction]
pub fn library() -> Vec<&'static str> {
    goalc::lang::library().map(|(name, _)| name).collect()
}
