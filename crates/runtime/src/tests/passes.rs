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
    let mut fired = [0; Pass::ALL.len()];
    for seed in 0..300 {
        let ranks = 1 + seed as usize % 4;
        let case = Case::new(seed, ranks);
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
    assert!(fired.iter().all(|&count| count >= 30), "every pass must be exercised: {fired:?}");
}
