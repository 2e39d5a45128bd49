//! `goalc calibrate`: measures the parameters of the timing model, and writes them as a machine file.

use std::path::PathBuf;

use goalc::Result;
use goalc::model::Link;
#[cfg(feature = "tensor")]
use goalc::model::{KernelCosts, Machine};
#[cfg(feature = "tensor")]
use goalc::tensor::Device;

use crate::cli::process::job;
use crate::cli::process::output::Output;

/// Measure this machine, and write the file that --machine reads
#[derive(clap::Args)]
#[command(after_help = "Examples:
  goalc calibrate
  mpirun -n 64 goalc calibrate -o cluster.toml")]
pub struct Arguments {
    /// Where to write the machine
    #[arg(short, long, value_name = "FILE", default_value = "machine.toml")]
    output: PathBuf,
    /// How many threads to measure between, without mpirun [default: 2]
    #[arg(long, value_name = "N")]
    ranks: Option<usize>,
    /// With cuda, also measure the tensor kernels on the first GPU
    #[cfg(feature = "tensor")]
    #[arg(long, default_value = "cpu")]
    device: Device,
    #[command(flatten)]
    timeout: job::TimeoutArgs,
}

fn describe(link: &Link, is_measured: bool) -> String {
    let (latency, rate) = ((link.latency + 2.0 * link.overhead) / 1e3, 1e3 / link.gap_per_byte);
    match is_measured {
        true => format!("{latency:.2} µs one way, {rate:.1} MB/s, eager up to {} KiB", link.eager_limit >> 10),
        false => "not measured, as no two ranks are placed so; the defaults stay".to_owned(),
    }
}

/// Adds the costs of the tensor kernels, and returns the report's lines on them.
#[cfg(feature = "tensor")]
fn with_kernel_costs(mut machine: Machine, cpu: KernelCosts, device: Device) -> Result<(Machine, String)> {
    let line = |place: &str, costs: &KernelCosts| {
        let [dense, sparse] = [costs.gemm_multiply_add, costs.scalar_multiply_add].map(|time| 2.0 / time);
        format!("{place}: {dense:.1} GFLOP/s on dense tensors, {sparse:.1} on sparse ones\n")
    };
    machine.cpu = cpu;
    let mut report = line("on a core", &machine.cpu);
    if device == Device::Cuda {
        #[cfg(feature = "cuda")]
        {
            machine.gpu = goalc::tensor::calibrate_gpu(&goalc::device::Gpu::open(0)?)?;
        }
        report += &line("on the GPU", &machine.gpu);
    }
    Ok((machine, report))
}

pub fn run(arguments: Arguments, output: Output) -> Result<()> {
    job::on_ranks(
        arguments.ranks,
        || Ok(2),
        &arguments.timeout.options(),
        |world| {
            job::ensure_writable(world, [&arguments.output])?;
            #[cfg(feature = "tensor")]
            world.agree(if world.rank() == 0 { arguments.device.ensure_usable() } else { Ok(()) })?;
            let (machine, hosts) = (world.calibrate()?, world.hosts().num_hosts());
            // Ranks share caches, memory and perhaps cores, so all run the kernels at once, as they do in a job.
            #[cfg(feature = "tensor")]
            let cpu = world.agree(goalc::tensor::calibrate_cpu())?;
            if world.rank() > 0 {
                return Ok(());
            }
            #[cfg(feature = "tensor")]
            let (machine, kernels) = with_kernel_costs(machine, cpu, arguments.device)?;
            #[cfg(not(feature = "tensor"))]
            let kernels = "";
            machine.save(&arguments.output)?;
            let (network, local) =
                (describe(&machine.network, hosts > 1), describe(&machine.local, hosts < world.size()));
            let path = arguments.output.display();
            output.result(
                &machine,
                format_args!("between hosts: {network}\nwithin a host: {local}\n{kernels}wrote {path}"),
            )
        },
    )
}
