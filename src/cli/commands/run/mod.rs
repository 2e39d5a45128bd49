//! `goalc run`

mod arrays;

use std::path::PathBuf;

use goalc::Result;
use goalc::lang::{Instance, Template};
use goalc::passes::Pass;
use goalc::runtime::{Communicator, Harness, Options, Plan};

use crate::cli::args::kind::{Kind, ends_in};
use crate::cli::args::paths::of_bindings;
use crate::cli::args::schedule::ScheduleArgs;
use crate::cli::args::values::binding;
use crate::cli::process::job;
use crate::cli::process::output::{self, Output};

/// Check, optimise and run a schedule, on threads or under mpirun
#[derive(clap::Args)]
#[command(after_help = "Example: goalc run allreduce/ring --ranks 4 -D n=1000000 --repeat 10")]
pub struct Arguments {
    #[command(flatten)]
    schedule: ScheduleArgs,
    /// Fill a buffer from a file with one row per rank, instead of with test data
    #[arg(long, value_name = "BUF=F.npy", value_parser = array)]
    input: Vec<(String, PathBuf)>,
    /// Write a buffer, as one run leaves it
    #[arg(short, long, value_name = "BUF=F.npy", value_parser = array)]
    output: Vec<(String, PathBuf)>,
    /// Run the schedule as it is written
    #[arg(long)]
    no_optimize: bool,
    /// Replace each kernel by one that only spends its cost, and each reduction of the host's by none
    #[arg(long)]
    stand_ins: bool,
    /// Timed runs, after the one that is verified
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    repeat: u32,
    /// Time each operation of one more run, and write a trace for ui.perfetto.dev
    #[arg(long, value_name = "F.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    timeout: job::TimeoutArgs,
    /// Sends, and receives, that a rank keeps in flight
    #[arg(long, value_name = "N", default_value_t = Options::default().in_flight)]
    in_flight: usize,
    /// Use MPI's messages also between ranks of one host
    #[arg(long)]
    no_shared_memory: bool,
    /// Make every send wait for its receive
    #[arg(long)]
    synchronous: bool,
    /// Where the buffers lie
    #[arg(long, default_value = "cpu", ignore_case = true)]
    device: Device,
}

impl Arguments {
    fn passes(&self) -> &'static [Pass] {
        if self.no_optimize { &[] } else { Pass::ALL }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Device {
    Cpu,
    Cuda,
}

fn array(text: &str) -> Result<(String, PathBuf), &'static str> {
    let is_array = |(_, path): &(String, PathBuf)| ends_in(path, "npy") || Kind::of(path).is_none();
    binding(text).ok().filter(is_array).ok_or("expected a buffer and a .npy file, such as data=data.npy")
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    let paths = arguments.schedule.paths().reads(of_bindings(&arguments.input));
    paths.writes(of_bindings(&arguments.output)).writes(&arguments.trace).ensure_separate()?;
    let mut options = arguments.timeout.options();
    options.machine = arguments.schedule.given_machine()?;
    options.in_flight = arguments.in_flight;
    options.shared_memory = !arguments.no_shared_memory;
    options.synchronous = arguments.synchronous;
    let (template, instance) = (arguments.schedule.template()?, arguments.schedule.instance());
    job::on_ranks(
        arguments.schedule.ranks,
        || template.num_ranks(&instance),
        &options,
        |world| {
            let plan = world.load(&template, &instance, arguments.passes())?;
            if world.rank() == 0 {
                output::warn(&plan.checked().warnings);
            }
            run_plan(world, &plan, (&template, &instance), &arguments, output)
        },
    )
}

fn run_plan(
    world: &Communicator,
    plan: &Plan,
    (template, instance): (&Template, &Instance),
    arguments: &Arguments,
    output: Output,
) -> Result<()> {
    let create = if arguments.stand_ins { Harness::with_stand_ins } else { Harness::new };
    let mut harness = match arguments.device {
        Device::Cpu => create(plan)?,
        #[cfg(feature = "cuda")]
        Device::Cuda => create(&plan.on_gpu(&world.agree(world.gpu())?)?)?,
        #[cfg(not(feature = "cuda"))]
        Device::Cuda => {
            let cause = "cannot use a GPU: this goalc was built without the feature `cuda`";
            return Err(goalc::Error::new(goalc::ErrorKind::Failed, cause));
        }
    };
    let outputs = arguments.output.iter().map(|(name, _)| {
        arrays::buffer(plan, name, "--output", |buffer| buffer.role.is_input() || buffer.role.is_output())
    });
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    job::ensure_writable(world, arguments.output.iter().map(|(_, path)| path).chain(&arguments.trace))?;
    for (name, path) in &arguments.input {
        arrays::load(
            world,
            plan,
            &mut harness,
            arrays::buffer(plan, name, "--input", |buffer| buffer.role.is_input())?,
            path,
        )?;
    }
    harness.run()?;
    let verified = arguments.input.is_empty()
        && harness.verify()? | harness.verify_ensures_on_the_way(template, instance, arguments.passes())?;
    let results =
        outputs.iter().map(|buffer| arrays::gather(world, plan, &mut harness, buffer)).collect::<Result<Vec<_>>>()?;
    let time = harness.time(arguments.repeat as usize)?;
    let timeline = if arguments.trace.is_some() { harness.trace()? } else { None };
    if world.rank() > 0 {
        return Ok(());
    }
    if let (Some(timeline), Some(schedule), Some(path)) = (timeline, plan.schedule(), &arguments.trace) {
        timeline.save_trace(schedule, path)?;
    }
    for ((buffer, result), (_, path)) in outputs.iter().zip(&results).zip(&arguments.output) {
        arrays::save(buffer, result, path)?;
    }
    let fields = serde_json::json!({
        "seconds": time.as_secs_f64(), "ranks": world.size(), "verified": verified, "optimized": plan.optimized(),
        "checked": plan.checked(),
    });
    let report = plan.optimized().map(|report| format!("{report}\n")).unwrap_or_default();
    let verdict = if verified { "; the data is right" } else { "" };
    output.result(
        &fields,
        format_args!("{report}{}\nran in {time:.2?} on {} ranks{verdict}", plan.checked(), world.size()),
    )
}
