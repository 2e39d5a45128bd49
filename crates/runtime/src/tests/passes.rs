//! Runs what the optimiser makes of random schedules, and compares the results with a sequential interpreter's.

use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::model::Machine;
use goalc_schedule::passes::{Outcome, Pass, optimize};

use super::parse;
use super::random::Case;
use crate::{Communicator, Harness, Options};

/// These seldom pay on a few ranks, so they have schedules of their own below.
const RESTRUCTURING: [Pass; 4] = [Pass::Overlap, Pass::Relay, Pass::Pack, Pass::Leaders];

/// Machines on which different rewrites pay.
fn machine(seed: u64) -> Machine {
    let mut machine = Machine::default();
    match seed % 3 {
        0 => machine.hosts = vec![0, 0],
        1 => (machine.network.eager_limit, machine.network.overhead, machine.network.latency) = (2048, 50.0, 100.0),
        _ => {}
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
    let is_exercised =
        |(&pass, &count): (&Pass, &usize)| pass == Pass::Prune || RESTRUCTURING.contains(&pass) || count >= 5;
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
fn run_after_every_pass(seeds: u64, make_case: fn(u64, usize) -> Case) -> [usize; Pass::ALL.len()] {
    let mut fired = [0; Pass::ALL.len()];
    for seed in 0..seeds {
        let ranks = 1 + seed as usize % 4;
        let case = make_case(seed, ranks);
        // Each pass meets both the schedule as written and what the passes before it made.
        let (written, mut stages) = (parse(&case.text), Vec::new());
        let mut latest = written.clone();
        for (&pass, fired) in Pass::ALL.iter().zip(&mut fired) {
            for input in [written.clone(), latest.clone()] {
                let (output, report) = optimize(&input, &machine(seed), &[pass])
                    .unwrap_or_else(|error| panic!("seed {seed}: {error}\n{input}"));
                assert_eq!(parse(&output.to_string()), output, "seed {seed}, {pass}");
                if report.steps[0].outcome == Outcome::Fired {
                    *fired += 1;
                    stages.push((pass, output.clone()));
                }
                latest = output;
            }
        }
        Communicator::threads(ranks, &Options::default(), |world| {
            for (pass, schedule) in &stages {
                let outcome = case.run(&world.compile(schedule, &[])?, world.rank())?;
                assert!(outcome == case.expected[world.rank()], "seed {seed}, {pass}:\n{}\n{schedule}", case.text);
            }
            Ok(())
        })
        .unwrap();
    }
    fired
}
