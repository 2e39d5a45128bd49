//! Runs what the optimiser makes of random schedules, and compares the results with a sequential interpreter's.

use goalc_base::Result;
use goalc_schedule::ir::Schedule;
use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::model::Machine;
use goalc_schedule::passes::{Outcome, Pass, optimize};

use super::parse;
use super::random::Case;
use crate::{Communicator, Harness, Options};

/// These seldom pay on a few ranks, unless a schedule is made for them.
const RESTRUCTURING: [Pass; 4] = [Pass::Overlap, Pass::Relay, Pass::Pack, Pass::Leaders];

/// Machines on which different rewrites pay.
fn machine(seed: u64) -> Machine {
    let mut machine = Machine::default();
    match seed % 5 {
        0 => machine.hosts = vec![0, 0],
        1 => {
            (machine.network.eager_limit, machine.network.overhead, machine.network.latency) = (2048, 50.0, 100.0);
            machine.network.gap_per_byte = 5.0;
        }
        2 | 3 => {
            machine.hosts = vec![0, 0];
            (machine.network.gap, machine.network.gap_per_byte, machine.network.eager_limit) = (9000.0, 20.0, 256);
        }
        _ => machine.network.gap_per_byte = 20.0,
    }
    machine
}

#[test]
fn every_pass_keeps_the_bits_of_a_sequential_interpreter() {
    let fired = run_after_every_pass(300, Case::new);
    let is_exercised = |(pass, &count): (&Pass, &usize)| RESTRUCTURING.contains(pass) || count >= 30;
    assert!(Pass::ALL.iter().zip(&fired).all(is_exercised), "every pass must be exercised: {fired:?}");
}

#[test]
fn every_pass_keeps_those_bits_in_strided_regions() {
    let fired = run_after_every_pass(120, Case::with_regions);
    // These schedules state no dependencies, so there are none to prune.
    let is_exercised = |(&pass, &count): (&Pass, &usize)| {
        pass == Pass::Prune || count >= if RESTRUCTURING.contains(&pass) { 2 } else { 5 }
    };
    assert!(Pass::ALL.iter().zip(&fired).all(is_exercised), "every pass must be exercised: {fired:?}");
}

#[test]
fn what_the_passes_restructure_delivers_its_data() {
    let steps = "in a: f64[3, 16384]\nout b: f64[3, 16384]\nscratch t: f64[16384]\nrank r in 0..8 { for k in 0..3 {\n\
        send a[k] to r ^ 7\nrecv t from r ^ 7\nexec work(in t) cost 150000\ncopy t to b[k]\n\
        ensure b[k] == a[k] of r ^ 7\n} }";
    let column = "in a: f64[2048, 8]\nout b: f64[2048]\nrank 0 { for r in 1..4 { send a[.., 3] to r } }\n\
        rank r in 1..4 { recv b from 0\nensure b == a[.., 3] of 0 }";
    let cases = [
        (Pass::Overlap, Template::parse("steps", steps), 8, Instance::new()),
        (Pass::Pack, Template::parse("column", column), 4, Instance::new()),
        (Pass::Relay, Template::from_library("bcast/direct"), 12, Instance::new().define("n", 50_000)),
        (Pass::Leaders, Template::from_library("alltoall/direct"), 12, Instance::new().define("n", 2)),
    ];
    for (pass, template, ranks, instance) in cases {
        let mut machine = Machine::default();
        machine.hosts = vec![0; 4];
        let written = template.unwrap().instantiate(&instance.ranks(ranks)).unwrap();
        let (optimized, report) = optimize(&written, &machine, &[pass]).unwrap();
        assert_eq!(report.steps[0].outcome, Outcome::Fired, "{pass}");
        let verified = Communicator::threads(ranks, &super::options(), |world| {
            let mut harness = Harness::with_stand_ins(&world.compile(&optimized, &[])?)?;
            harness.run().and_then(|()| harness.verify())
        });
        assert_eq!(verified.unwrap(), vec![true; ranks], "{pass}");
    }
}

/// Returns how often each pass fired.
fn run_after_every_pass(seeds: u64, make_case: fn(u64, usize) -> Case) -> Vec<usize> {
    let mut fired = Vec::new();
    for seed in 0..seeds {
        let ranks = 1 + seed as usize % 4;
        let case = make_case(seed, ranks);
        let stages = rewrites(seed, &case);
        fired.extend(stages.iter().map(|(pass, _)| *pass));
        Communicator::threads(ranks, &Options::default(), |world| run_rewrites(world, &case, &stages)).unwrap();
    }
    Pass::ALL.iter().map(|pass| fired.iter().filter(|&other| other == pass).count()).collect()
}

/// What each pass makes of the schedule as it is written, and of what the passes before it made.
pub fn rewrites(seed: u64, case: &Case) -> Vec<(Pass, Schedule)> {
    let (written, mut stages) = (parse(&case.text), Vec::new());
    let mut latest = written.clone();
    for &pass in Pass::ALL {
        let inputs = if latest == written { vec![latest.clone()] } else { vec![written.clone(), latest.clone()] };
        for input in inputs {
            let (output, report) = optimize(&input, &machine(seed), &[pass])
                .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{input}"));
            if report.steps[0].outcome == Outcome::Fired {
                assert_eq!(parse(&output.to_string()), output, "seed {seed}, {pass}");
                stages.push((pass, output.clone()));
            }
            latest = output;
        }
    }
    stages
}

pub fn run_rewrites(world: &Communicator, case: &Case, stages: &[(Pass, Schedule)]) -> Result<()> {
    for (pass, schedule) in stages {
        let outcome = case.run(&world.compile(schedule, &[])?, world.rank())?;
        assert!(outcome == case.expected[world.rank()], "{pass}:\n{}\n{schedule}", case.text);
    }
    Ok(())
}
