//! `goalc fmt`: formats GOAL files in place, or checks that they are formatted.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use goalc::{Error, ErrorKind, Result, files, lang};
use serde_json::json;

use crate::cli::args::kind::Kind;
use crate::cli::process::output::{self, Output};

/// Lay out schedules in the standard way, keeping their comments
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc fmt mine.goal
  goalc fmt --check schedules/*/*.goal")]
pub struct Arguments {
    /// The files to rewrite; `-` goes from standard input to standard output
    #[arg(value_name = "FILE", required = true)]
    paths: Vec<PathBuf>,
    /// Change nothing, and fail if a file is not laid out yet
    #[arg(long)]
    check: bool,
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let mut changed = Vec::new();
    for path in &arguments.paths {
        Kind::Schedule.expect(path)?;
        let (name, is_piped) = (path.display().to_string(), path == Path::new("-"));
        // Other commands put up with stray bytes in comments, but writing those back would lose them.
        let text = match is_piped {
            true => io::read_to_string(io::stdin()),
            false => String::from_utf8(files::read_within(path, lang::MAX_BYTES)?).map_err(io::Error::other),
        };
        let text = text.map_err(|cause| Error::new(ErrorKind::Unreadable, format!("cannot read {name}: {cause}")))?;
        let formatted = lang::format(&name, &text)?;
        if arguments.check && formatted != text {
            let same = text.split('\n').zip(formatted.split('\n')).take_while(|(old, new)| old == new).count();
            output::message(format_args!("{name}:{}: the layout differs from here on", same + 1));
        } else if !arguments.check && is_piped {
            output::print(&formatted)?;
            continue;
        } else if formatted != text {
            files::write_atomically(path, |file| file.write_all(formatted.as_bytes()))?;
        }
        changed.extend((formatted != text).then_some(name));
    }
    if output.json {
        output.result(&json!({ "changed": changed }), "")?;
    }
    if arguments.check && !changed.is_empty() {
        return Err(Error::new(ErrorKind::Rejected, format!("`goalc fmt` would change {}", changed.join(", "))));
    }
    Ok(())
}
