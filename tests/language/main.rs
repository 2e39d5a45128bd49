//! The language, the library, the LogGOPS model, pictures and imports.

#[cfg(feature = "cli")]
mod commands;
#[path = "../support/corpus.rs"]
mod corpus_folder;
mod costs;
mod imports;
mod layout;
mod library;
mod loggopsim;
mod meaning;
mod pictures;

use goalc::Result;
use goalc::lang::{Instance, Template};
use goalc::schedule::Schedule;

fn instantiate(text: &str, instance: &Instance) -> Result<Schedule> {
    Template::parse("test.goal", text)?.instantiate(instance)
}

fn from_library(name: &str, instance: &Instance) -> Schedule {
    Template::open(name)
        .and_then(|template| template.instantiate(instance))
        .unwrap_or_else(|error| panic!("{name}: {error}"))
}
