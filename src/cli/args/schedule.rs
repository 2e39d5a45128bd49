//! The arguments that name a schedule, and the machine that it is for.

use std::path::{Path, PathBuf};

use goalc::lang::{Instance, Parameter, Template, library};
use goalc::model::Machine;
use goalc::schedule::Schedule;
use goalc::{Error, ErrorKind, Result};

use super::kind::Kind;
use super::paths::Paths;
use crate::cli::process::launcher;

#[derive(clap::Args)]
pub struct ScheduleArgs {
    /// A .goal file, or a library name such as allreduce/ring
    pub schedule: PathBuf,
    /// How many ranks take part, unless the schedule, the topology or the MPI job fixes that
    #[arg(long, value_name = "N")]
    pub ranks: Option<usize>,
    /// Override a parameter: -D n=4096, -D counts=1,2 or -D T=f32
    #[arg(short = 'D', value_name = "NAME=VALUE", value_parser = definition)]
    definitions: Vec<(String, Parameter)>,
    /// A machine file, as `goalc calibrate` or `goalc convert` writes it
    #[arg(long, value_name = "FILE")]
    machine: Option<PathBuf>,
    /// How many operations loops and calls may expand to [default: 6000000]
    #[arg(long, value_name = "N")]
    max_operations: Option<u64>,
}

pub fn definition(text: &str) -> Result<(String, Parameter), String> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.parse().map_err(|error: goalc::Error| error.to_string())?))
}

impl ScheduleArgs {
    pub fn template(&self) -> Result<Template> {
        Kind::Schedule.expect(&self.schedule)?;
        // A bare word that is no file was probably meant for the library.
        let near = library().map(|(name, _)| name).filter(|name| Path::new(name).ends_with(&self.schedule));
        let near = Vec::from_iter(near.filter(|name| Path::new(name) != self.schedule));
        if !near.is_empty() && !self.schedule.exists() {
            let (name, near) = (self.schedule.display(), near.join(", "));
            return Err(Error::new(
                ErrorKind::Unreadable,
                format!("`{name}` is not a file or a library schedule; try {near}"),
            ));
        }
        Template::open(&self.schedule)
    }

    pub fn has_definitions(&self) -> bool {
        !self.definitions.is_empty()
    }

    /// How many operations a whole schedule may have.
    pub fn max_operations(&self) -> u64 {
        self.max_operations.unwrap_or(Instance::DEFAULT_MAX_OPERATIONS)
    }

    /// The files that these arguments name.
    pub fn paths(&self) -> Paths<'_> {
        Paths::default().reads([&self.schedule]).reads(&self.machine)
    }

    pub fn given_machine(&self) -> Result<Option<Machine>> {
        self.machine.as_ref().map(Machine::open).transpose()
    }

    /// The parameters and the rank count, without hosts.
    pub fn instance(&self) -> Instance {
        let mut instance = Instance::new();
        for (name, value) in &self.definitions {
            instance = instance.define(name, value.clone());
        }
        if let Some(ranks) = self.ranks {
            instance = instance.ranks(ranks);
        }
        if let Some(operations) = self.max_operations {
            instance = instance.max_operations(operations);
        }
        instance
    }

    /// The whole schedule, unchecked, and its machine.
    pub fn instantiate(&self) -> Result<(Schedule, Machine)> {
        let (template, instance, machine) = self.resolve()?;
        Ok((template.instantiate(&instance)?, machine))
    }

    /// The text, its rank count, hosts and parameters, and its machine.
    pub fn resolve(&self) -> Result<(Template, Instance, Machine)> {
        let template = self.template()?;
        let machine = self.given_machine()?;
        let mut instance = self.instance();
        if let Some(topology) = machine.as_ref().and_then(|machine| machine.topology.as_ref()) {
            topology.ensure_ranks(self.ranks.unwrap_or(topology.num_ranks()))?;
            instance = instance.ranks(topology.num_ranks());
        }
        // A launcher's size may only be inherited from a parent's job, so it is used only if nothing else gives a rank
        // count.
        if let (None, Some(size)) = (self.ranks, launcher::size())
            && template.num_ranks(&instance).is_err()
        {
            instance = instance.ranks(size);
        }
        if let Some(machine) = &machine {
            let ranks = template.num_ranks(&instance)?;
            instance = instance.hosts(machine.placement(ranks));
        }
        Ok((template, instance, machine.unwrap_or_default()))
    }
}
