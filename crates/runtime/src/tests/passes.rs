//! Runs what the optimiser makes of random schedules, and compares the results with a sequential interpreter's.

use goalc_schedule::model::Machine;
use goalc_schedule::passes::{Outcome, Pass, optimize};

use super::parse;
use super::random::Case;
use crate::{Communicator, Options};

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
    assert!(fired.iter().all(|&count| count >= 30), "every pass must be exercised: {fired:?}");
}

#[test]
fn every_pass_keeps_those_bits_in_strided_regions() {
    let fired = run_after_every_pass(120, Case::with_regions);
    // These schedules state no dependencies, so there are none to prune.
    let is_exercised = |(&pass, &count): (&Pass, &usize)| pass == Pass::Prune || count >= 5;
    assert!(Pass::ALL.iter().zip(&fired).all(is_exercised), "every pass must be exercised: {fired:?}");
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
