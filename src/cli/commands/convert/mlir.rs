//! The part of `goalc convert` that reads or writes MLIR.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};

use goalc::interop::mlir;
use goalc::schedule::Schedule;
use goalc::{Result, files};

use crate::cli::args::kind::ends_in;
use crate::cli::args::schedule::ScheduleArgs;

fn write(path: &Path, text: impl Display) -> Result<()> {
    files::write_atomically(path, |file| write!(file, "{text}"))
}

#[derive(clap::Args)]
#[command(next_help_heading = "Schedules in MLIR")]
pub struct Dialect {
    /// Also write the definition of the goal dialect, for `mlir-opt --irdl-file`
    #[arg(long, value_name = "FILE")]
    pub irdl: Option<PathBuf>,
    /// The release of MLIR that will read the definition
    #[arg(long, value_name = "N", default_value_t = 22, requires = "irdl")]
    mlir_version: u32,
}

impl Dialect {
    /// A schedule in GOAL or in the dialect.
    pub fn read(source: &ScheduleArgs) -> Result<Schedule> {
        match ends_in(&source.schedule, "mlir") {
            true => mlir::import_schedule(&source.schedule.display().to_string(), &files::read_text(&source.schedule)?),
            false => Ok(source.instantiate()?.0),
        }
    }

    /// Writes GOAL, or the dialect if the name asks for it.
    pub fn write(&self, schedule: &Schedule, target: &Path) -> Result<()> {
        self.irdl.iter().try_for_each(|path| write(path, mlir::dialect_definition(self.mlir_version)))?;
        if ends_in(target, "mlir") { write(target, mlir::export_schedule(schedule)) } else { write(target, schedule) }
    }
}

#[cfg(feature = "tensor")]
#[derive(clap::Args)]
#[command(next_help_heading = "Programs in MLIR")]
pub struct Programs {
    #[command(flatten)]
    operands: crate::cli::programs::operands::Operands,
    /// A result of the program to export [default: those that no later statement uses]
    #[arg(long = "result", value_name = "NAME")]
    results: Vec<String>,
    /// Add a `main` with which MLIR's runner calls the exported function on files
    #[arg(long)]
    main: bool,
}

#[cfg(feature = "tensor")]
impl Programs {
    /// Whether it is a program that is converted. From MLIR to MLIR, inputs tell a program from a schedule.
    pub fn applies(&self, source: &Path, target: &Path) -> bool {
        ends_in(source, "ein") || ends_in(target, "ein") || !self.operands.is_empty()
    }

    pub fn convert(
        &self,
        source: &Path,
        target: &Path,
        reading: &crate::cli::args::reading::Reading,
        output: crate::cli::process::output::Output,
    ) -> Result<()> {
        use goalc::tensor::{Engine, Inputs};

        let program = self.operands.program(source, &self.results)?;
        if ends_in(target, "ein") {
            write(target, &program)?;
        } else if ends_in(target, "mlir") {
            let operands = self.operands.files(&program)?;
            files::ensure_separate(&Vec::from_iter(operands.iter().map(|(_, path)| path.as_path())), &[target])?;
            let inputs =
                Inputs::assemble(&program, crate::cli::programs::evaluate::read_all(operands, reading, None)?)?;
            let stem = source.file_stem().unwrap_or_default().to_string_lossy();
            let function = self.operands.function.as_deref().unwrap_or(&stem).trim_start_matches('@');
            write(target, mlir::export_plan(&Engine::new().plan(&program, &inputs)?, function, self.main)?)?;
        } else {
            return Err(goalc::Error::new(goalc::ErrorKind::Usage, "a program can only become a .ein or .mlir file"));
        }
        let (inputs, outputs) = (program.inputs(), program.outputs());
        let text = format!("{}: {} from {}", target.display(), outputs.join(", "), inputs.join(", "));
        output.result(&serde_json::json!({ "inputs": inputs, "outputs": outputs }), text)
    }
}
