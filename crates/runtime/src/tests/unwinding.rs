//! No panic may leave a call while the scheduler or the transport still points into the caller's buffers.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::*;

/// Rank 0's receive stays in flight, because rank 1 never runs its part.
const PENDING_RECEIVE: &str = "num_ranks 2\ninout x: u64[3]\n\
    rank 0 { recv x[0] from 1\nexec kernel(in x[1])\nreduce combine x[1] into x[2] }\nrank 1 { send x[0] to 0 }";

type Driver = fn(&Plan, [Bind; 3]) -> Result<()>;

/// Every way to drive a run.
const DRIVERS: [Driver; 4] = [
    |plan, binds| plan.run(binds),
    |plan, binds| scope(|scope| scope.start(plan, binds)?.wait()),
    |plan, binds| scope(|scope| scope.start(plan, binds).map(drop)),
    |plan, binds| {
        scope(|scope| {
            let request = scope.start(plan, binds)?;
            while !request.test()? {}
            Ok(())
        })
    },
];

/// Runs `PENDING_RECEIVE` on rank 0 in every way, and checks that it returns the error with which the job ends.
fn assert_ends_the_job(options: &Options, drive_rank_zero: impl Fn(Driver, &Plan) -> Result<()> + Sync, cause: &str) {
    for driver in DRIVERS {
        let has_returned = AtomicBool::new(false);
        let has_unwound = AtomicBool::new(false);
        let job = Communicator::threads(2, options, |world| {
            // This does not wait for the other rank, and so cannot use up the one warning about a long wait.
            let plan = world.trust(parse(PENDING_RECEIVE))?;
            if world.rank() == 0 {
                let outcome = catch_unwind(AssertUnwindSafe(|| drive_rank_zero(driver, &plan)));
                has_unwound.store(outcome.is_err(), Ordering::Release);
                has_returned.store(true, Ordering::Release);
            }
            while !has_returned.load(Ordering::Acquire) {
                std::thread::sleep(Duration::from_millis(1));
            }
            Ok(())
        });
        assert!(!has_unwound.into_inner(), "a panic left the call while its receive was in flight");
        let error = job.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn drive(driver: Driver, plan: &Plan, in_kernel: fn(), in_reduction: fn()) -> Result<()> {
    let mut kernel = |_: &mut Arguments| {
        in_kernel();
        Ok(())
    };
    let combine = |a: u64, _: u64| {
        in_reduction();
        a
    };
    let mut x = [0_u64; 3];
    driver(plan, [Bind::output("x", &mut x), Bind::kernel("kernel", &mut kernel), Bind::reduction("combine", &combine)])
}

struct PanicsWhenDropped;

impl Drop for PanicsWhenDropped {
    fn drop(&mut self) {
        panic!("the payload's destructor");
    }
}

#[test]
fn a_payload_that_panics_when_dropped_ends_the_job() {
    let panics: fn() = || panic_any(PanicsWhenDropped);
    for options in [options(), Options { synchronous: true, ..options() }] {
        assert_ends_the_job(&options, |driver, plan| drive(driver, plan, panics, || ()), "panicked");
        assert_ends_the_job(&options, |driver, plan| drive(driver, plan, || (), panics), "panicked");
    }
}

struct PanickingSubscriber;

impl Subscriber for PanickingSubscriber {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn event(&self, _: &Event) {
        panic!("the log is closed");
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

#[test]
fn a_log_subscriber_that_panics_ends_the_job() {
    let options = Options { warn_after: Duration::from_millis(1), ..Options::default() };
    let logged = |driver, plan: &Plan| {
        tracing::subscriber::with_default(PanickingSubscriber, || drive(driver, plan, || (), || ()))
    };
    assert_ends_the_job(&options, logged, "panicked: the log is closed");
}

#[test]
fn dropping_a_scope_with_a_live_run_ends_the_job() {
    let start_and_drop = |_, plan: &Plan| {
        let kernel = Box::leak(Box::new(|_: &mut Arguments| Ok(())));
        let x = vec![0_u64; 3].leak();
        let binds = [Bind::output("x", x), Bind::kernel("kernel", kernel), Bind::reduction("combine", &u64::max)];
        Scope::unbounded().start(plan, binds).map(drop)
    };
    assert_ends_the_job(&options(), start_and_drop, "while a schedule was running");
}

/// The runtime's own thread-local state is gone by the time that this destructor runs.
#[test]
fn a_plan_runs_in_the_destructor_of_a_thread_local() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    thread_local!(static AT_EXIT: RefCell<Option<RunsWhenDropped>> = const { RefCell::new(None) });
    struct RunsWhenDropped(Plan);

    fn run_in_scope(plan: &Plan) -> Result<bool> {
        let mut dst = [0_u64; 300];
        scope(|scope| scope.start(plan, [Bind::input("src", &[7_u64; 300]), Bind::output("dst", &mut dst)])?.wait())?;
        Ok(dst == [7; 300])
    }

    impl Drop for RunsWhenDropped {
        fn drop(&mut self) {
            let outcome = catch_unwind(AssertUnwindSafe(|| run_in_scope(&self.0)));
            HAS_RUN.store(matches!(outcome, Ok(Ok(true))), Ordering::Release);
        }
    }

    Communicator::threads(1, &options(), |world| {
        // Destructors run in the reverse order of first use.
        AT_EXIT.set(None);
        let plan = shift(world)?;
        assert!(run_in_scope(&plan)?);
        AT_EXIT.set(Some(RunsWhenDropped(plan)));
        Ok(())
    })
    .unwrap();
    assert!(HAS_RUN.load(Ordering::Acquire));
}
