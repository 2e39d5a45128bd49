//! Schedules that are too large for rank 0 to gather. The limits are lowered, so that small ones take that way.

use super::*;
use crate::load::GatherLimits;

fn compile_per_rank(world: &Communicator, text: &str, message_order: u64) -> Result<Plan> {
    world.compile_part(world.own_part(&parse(text)), Pass::ALL, GatherLimits { whole: 0, message_order })
}

/// What each of two ranks is told, which must be the same.
fn verdict(body: &str, message_order: u64) -> String {
    let text = format!("num_ranks 2\ninout x: u8[2]\nscratch t: u8[2]\n{body}");
    let verdicts = Communicator::threads(2, &options(), |world| match compile_per_rank(world, &text, message_order) {
        Ok(plan) => plan.run([Bind::output("x", &mut [0_u8; 2])]).map(|()| plan.checked().to_string()),
        Err(error) => Ok(error.to_string()),
    });
    let [first, second] = verdicts.unwrap().try_into().unwrap();
    assert_eq!(first, second);
    first
}

#[test]
fn random_schedules_give_the_bits_of_a_sequential_interpreter() {
    let mut options = options();
    options.machine.insert(Default::default()).network.eager_limit = 4096;
    Communicator::threads(3, &options, |world| {
        for case in (1..20).map(|seed| Case::new(seed, 3)).filter(|case| case.text.contains("send")) {
            let plan = compile_per_rank(world, &case.text, u64::MAX)?;
            assert!(plan.checked().deadlock_free && plan.schedule().is_none());
            assert!(case.run(&plan, world.rank())? == case.expected[world.rank()]);
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn wrong_schedules_are_refused_on_every_rank() {
    let cases = [
        ("rank r in 0..2 { send x to 1 - r\nrecv x from 1 - r }", "deadlock: 4 operations"),
        ("rank r in 0..2 { recv t from 1 - r\ncopy t to x\nsend x to 1 - r }", "through local operations"),
        ("rank 1 { a: calc 1\nb: calc 1\na requires b\nb requires a }", "the dependencies of rank 1 form a cycle"),
        ("rank 0 { send x to 1 }\nrank 1 { recv x[0] from 0 }", "the receives of rank 1 from rank 0 do not match"),
        ("rank 0 { send 1b to 1 }\nrank 1 { recv 1b from -1 }", "a wildcard can run only"),
    ];
    for (body, cause) in cases {
        let verdict = verdict(body, u64::MAX);
        assert!(verdict.contains(cause), "{verdict}");
    }
}

#[test]
fn the_report_says_what_was_proved() {
    let bcast = "implements bcast(x, 0)\nrank 0 { send x to 1 }\nrank 1 { recv t from 0 }";
    assert_eq!(verdict(bcast, 2), "free of deadlock; its claim to implement bcast was not proved");
    assert_eq!(verdict(bcast, 1), "not checked for deadlock; its claim to implement bcast was not proved");
    let buffered = "rank r in 0..2 { a: send 900000b to 1 - r\nb: recv 900000b from 1 - r\nb requires a }";
    assert!(verdict(buffered, 4).starts_with("free of deadlock if sends without data are buffered"));
}
