//! Whatever goes wrong on one rank ends the whole job, and says why.

use goalc_base::{Error, ErrorKind};
use goalc_schedule::lang::{Instance, Template};

use super::*;

const RELAY: &str = "num_ranks 3\ninout x: f64[2]\nrank 0 {\nexec make(out x)\nsend x to 1\n}\nrank 1 {\nrecv x from 0\nsend x to 2\n}\nrank 2 { recv x from 1 }";

pub fn relay(world: &Communicator, mut make: impl FnMut(&mut Arguments) -> Result<()> + Send) -> Result<()> {
    world.compile(&parse(RELAY), &[])?.run([Bind::output("x", &mut [0.0; 2]), Bind::kernel("make", &mut make)])
}

fn failure(options: &Options, body: impl Fn(&Communicator) -> Result<()> + Sync) -> String {
    Communicator::threads(3, options, body).unwrap_err().to_string()
}

#[test]
fn a_kernel_that_fails_or_panics_ends_the_job() {
    for options in variants() {
        let failed = failure(&options, |world| relay(world, |_| Err(Error::new(ErrorKind::Failed, "no luck"))));
        assert!(
            failed.starts_with("no luck") && failed.contains("rank 0: exec make(out x[0..2]) (failed)"),
            "{failed}"
        );
        assert!(failure(&options, |world| relay(world, |_| panic!("boom"))).contains("panicked: boom"));
    }
    assert!(
        failure(&options(), |world| relay(world, |arguments| arguments.output::<f32>(0).map(drop)))
            .contains("region of f32")
    );
    let twice = |arguments: &mut Arguments| arguments.output::<f64>(0).and(arguments.output::<f64>(0)).map(drop);
    assert!(failure(&options(), |world| relay(world, twice)).contains("taken before"));
}

#[test]
fn a_timeout_names_the_waiting_operations() {
    let text =
        "num_ranks 3\nrank 0 {\na: calc 100000000000\nb: send 1b to 1\nb requires a\n}\nrank 1 { recv 1b from 0 }";
    let error = failure(&Options { timeout: Some(Duration::from_secs(2)), ..options() }, |world| {
        world.compile(&parse(text), &[])?.run([])
    });
    assert!(error.contains("timed out") && error.contains("rank 1: recv 1b from 0 (still waiting)"), "{error}");
}

#[test]
fn a_rank_that_leaves_early_is_missed() {
    let skips_the_run = |world: &Communicator| {
        let plan = shift(world)?;
        if world.rank() == 1 {
            Ok(())
        } else {
            plan.run([Bind::input("src", &[0_u64; 300]), Bind::output("dst", &mut [0_u64; 300])])
        }
    };
    assert!(failure(&options(), skips_the_run).contains("which has ended"));
    assert!(
        failure(&options(), |world| if world.rank() == 1 { Ok(()) } else { shift(world).map(drop) })
            .contains("rank 1, which has ended")
    );
}

#[test]
fn ranks_must_load_the_same_schedule_and_parameters() {
    let ring = Template::from_library("allreduce/ring").unwrap();
    let error = failure(&options(), |world| {
        world.load(&ring, &Instance::new().define("n", 5 + world.rank() / 2), &[]).map(drop)
    });
    assert_eq!(error, "ranks 0 and 2 were given different schedules or parameters");
}

#[test]
fn wrong_loans_are_refused() {
    let cause = |bind: for<'a> fn(&'a mut [u64]) -> Vec<Bind<'a>>| {
        failure(&options(), |world| {
            shift(world)?.run(bind(&mut [0; 300]).into_iter().chain([Bind::input("src", &[0_u64; 300])]))
        })
    };
    assert_eq!(cause(|_| vec![]), "the schedule needs the buffer `dst`, which the host has not bound");
    assert_eq!(cause(|data| vec![Bind::input("dst", data)]), "`dst` is written, so it must be bound as an output");
    assert_eq!(
        cause(|data| vec![Bind::output("dst", &mut data[1..])]),
        "`dst` is u64[300], but u64[299] is bound to it"
    );
    assert_eq!(cause(|data| vec![Bind::output("t", data)]), "the schedule has no `in`, `out` or `inout` buffer `t`");
}

#[test]
fn a_reduction_that_does_not_commute_needs_a_proof_of_rank_order() {
    let digits = |name: &str| {
        let template = Template::from_library(name).unwrap();
        let instance =
            Instance::new().define("n", 1).define("T", ElementType::U64).define("op", ReduceOp::named("append"));
        Communicator::threads(3, &options(), |world| {
            let (append, mut dst) = (|a: u64, b: u64| a * 10_u64.pow(b.ilog10() + 1) + b, [0]);
            let src = [world.rank() as u64 + 1];
            let binds =
                [Bind::input("src", &src), Bind::output("dst", &mut dst), Bind::ordered_reduction("append", &append)];
            world.load(&template, &instance, Pass::ALL)?.run(binds).map(|()| dst[0])
        })
    };
    assert_eq!(digits("allreduce/recursive_doubling").unwrap(), [123_u64; 3]);
    assert!(digits("allreduce/ring").unwrap_err().message().contains("does not commute"));
}

#[test]
fn a_scope_that_fails_ends_its_runs_before_their_loans() {
    let error = failure(&options(), |world| {
        let (plan, mut dst) = (shift(world)?, [0_u64; 300]);
        scope(|scope| {
            scope.start(&plan, [Bind::input("src", &[0_u64; 300]), Bind::output("dst", &mut dst)])?;
            assert!(world.rank() != 2, "the host gives up");
            Ok(())
        })
    });
    assert!(error.contains("panicked"), "{error}");
}
