mod failures;
#[cfg(feature = "mpi")]
mod on_mpi;
mod passes;
mod per_rank;
mod random;
mod random_regions;
mod regions;
mod shuffled;
mod unwinding;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use goalc_base::Result;
use goalc_schedule::ir::{ElementType, ReduceOp};
use goalc_schedule::lang::{Instance, Template};
use goalc_schedule::passes::Pass;

use crate::memory::{Arena, BuiltInReduction};
use crate::*;
use random::Case;

fn parse(text: &str) -> goalc_schedule::ir::Schedule {
    Template::parse("test.goal", text).and_then(|template| template.instantiate(&Instance::new())).unwrap()
}

/// A fault must fail a test, and not hang it.
fn options() -> Options {
    Options { timeout: Some(Duration::from_secs(120)), ..Options::default() }
}

fn variants() -> [Options; 5] {
    [
        options(),
        Options { in_flight: 1, ..options() },
        Options { synchronous: true, ..options() },
        Options { synchronous: true, in_flight: 1, id_space: 512, ..options() },
        Options { shared_memory: false, ..options() },
    ]
}

/// Runs each case as written and optimised, twice each.
fn run_cases(world: &Communicator, seeds: std::ops::Range<u64>) -> Result<()> {
    for seed in seeds {
        let case = if seed % 3 == 2 { Case::with_regions(seed, world.size()) } else { Case::new(seed, world.size()) };
        for passes in [&[], Pass::ALL] {
            let plan = world.compile(&parse(&case.text), passes)?;
            for _ in 0..2 {
                assert!(
                    case.run(&plan, world.rank())? == case.expected[world.rank()],
                    "seed {seed}, {passes:?}:\n{}",
                    case.text
                );
            }
        }
    }
    Ok(())
}

#[test]
fn random_schedules_give_the_bits_of_a_sequential_interpreter() {
    for (options, first) in variants().iter().zip((1000..).step_by(100)) {
        (1..6).for_each(|ranks| {
            drop(Communicator::threads(ranks, options, |world| run_cases(world, first..first + 12)).unwrap())
        });
    }
}

#[test]
fn completions_may_come_in_any_order() {
    for (ranks, in_flight) in [(1, 256), (2, 1), (3, 256), (4, 1), (5, 2)] {
        let (options, first) = (Options { synchronous: true, in_flight, ..options() }, 100 * ranks as u64);
        Communicator::threads_through(ranks, &options, shuffled::wrap, |world| run_cases(world, first..first + 20))
            .unwrap();
    }
}

/// Rank 1 holds back its message until rank 0 has done everything that does not need it.
fn outrun_a_late_peer(world: &Communicator) -> Result<()> {
    let text = "num_ranks 3\ninout x: i64[4]\n\
        rank 0 { recv x[1] from 1\nsend x[0] to 2\nrecv x[2] from 2\nexec note(in x[2], 2)\nsend x[2] to 2\nexec note(in x[1], 1) }\n\
        rank 1 { send x[0] to 0 }\nrank 2 { recv x[1] from 0\nsend x[1] to 0\nrecv x[2] from 0 }";
    let plan = world.compile(&parse(text), &[])?;
    let go_ahead = world.compile(&parse("num_ranks 3\nrank 2 { send 0b to 1 }\nrank 1 { recv 0b from 2 }"), &[])?;
    let (mut x, mut order) = ([10 + world.rank() as i64, 0, 0, 0], Vec::new());
    let mut note = |arguments: &mut Arguments| {
        order.push((arguments.integer(1)?, arguments.input::<i64>(0)?[0]));
        Ok(())
    };
    (world.rank() == 1).then(|| go_ahead.run([])).transpose()?;
    plan.run([Bind::output("x", &mut x), Bind::kernel("note", &mut note)])?;
    (world.rank() == 2).then(|| go_ahead.run([])).transpose()?;
    assert!(world.rank() > 0 || order == [(2, 10), (1, 11)], "{order:?}");
    Ok(())
}

#[test]
fn a_late_peer_delays_only_what_depends_on_it() {
    variants().iter().for_each(|options| drop(Communicator::threads(3, options, outrun_a_late_peer).unwrap()));
}

const SHIFT: &str = "in src: u64[300]\nout dst: u64[300]\nscratch t: u64[300]\nrank r in 0..num_ranks {\n\
    send src to (r + 1) % num_ranks\nrecv t from (r - 1) % num_ranks\nsend t to (r + 1) % num_ranks\nrecv dst from (r - 1) % num_ranks\n}";

fn shift(world: &Communicator) -> Result<Plan> {
    world.compile(&parse(&format!("num_ranks {}\n{SHIFT}", world.size())), &[])
}

/// Far more runs are in flight than there are ids, and each rank waits for them in its own order.
fn keep_many_in_flight(world: &Communicator) -> Result<()> {
    let (plan, rank, size) = (shift(world)?, world.rank(), world.size());
    let sources: Vec<_> = (0..700).map(|run| [(run * size + rank) as u64; 300]).collect();
    let mut targets = vec![[0_u64; 300]; 700];
    scope(|scope| {
        let start =
            |(src, dst): (_, _)| scope.start(&plan, [Bind::input::<u64>("src", src), Bind::output::<u64>("dst", dst)]);
        let buffers = sources.iter().map(|src| &src[..]).zip(targets.iter_mut().map(|dst| &mut dst[..]));
        let mut requests = buffers.map(start).collect::<Result<Vec<_>>>()?;
        requests.rotate_left(rank * 211 % 700);
        while !requests[0].test()? {
            std::thread::yield_now();
        }
        requests.into_iter().rev().step_by(2).try_for_each(Request::wait)
    })?;
    assert!(
        targets.iter().enumerate().all(|(run, dst)| *dst == [(run * size + (rank + 2 * size - 2) % size) as u64; 300])
    );
    Ok(())
}

#[test]
fn concurrent_runs_keep_their_messages_apart() {
    for (options, ranks) in variants().iter().zip([3, 2, 1, 3, 4]) {
        Communicator::threads(ranks, options, keep_many_in_flight).unwrap();
    }
}

/// Control messages of one exchange must never be taken for the next one's.
fn discover_back_to_back(world: &Communicator) -> Result<()> {
    let writes = |round: usize, from: usize, to: usize| (round * 7 + from * 3 + to * to).is_multiple_of(3);
    for round in 0..200 {
        let message = |from: usize| vec![(round + from) as u8; round % 5];
        let messages =
            (0..world.size()).filter(|&to| writes(round, world.rank(), to)).map(|to| (to, message(world.rank())));
        let expected =
            (0..world.size()).filter(|&from| writes(round, from, world.rank())).map(|from| (from, message(from)));
        assert_eq!(world.discover(messages.collect())?, expected.collect::<Vec<_>>());
    }
    Ok(())
}

#[test]
fn exchanges_back_to_back_stay_apart() {
    Communicator::threads(5, &options(), discover_back_to_back).unwrap();
}

#[test]
fn the_progress_thread_finishes_a_run_while_the_caller_does_nothing() {
    let text = "num_ranks 2\ninout x: u8[1 << 20]\nrank 0 { send x to 1\nrecv x from 1\nexec ring(in x) }\nrank 1 { recv x from 0\nsend x to 0\nexec ring(in x) }";
    Communicator::threads(2, &Options { progress_thread: true, ..options() }, |world| {
        let (plan, has_rung, mut x) = (world.compile(&parse(text), &[])?, AtomicBool::new(false), vec![1_u8; 1 << 20]);
        let mut ring = |_: &mut Arguments| {
            has_rung.store(true, Ordering::Release);
            Ok(())
        };
        scope(|scope| {
            scope.start(&plan, [Bind::output("x", &mut x), Bind::kernel("ring", &mut ring)])?;
            let naps = (0..60_000)
                .take_while(|_| !has_rung.load(Ordering::Acquire))
                .inspect(|_| std::thread::sleep(Duration::from_millis(1)));
            assert!(naps.count() < 60_000);
            Ok(())
        })
    })
    .unwrap();
}

#[test]
fn classic_schedules_run_with_wildcards_and_buffering() {
    let text = "num_ranks 3\nrank r in 0..3 {\na: send 500000b to (r + 1) % 3 tag r\nb: recv 600000b from -1 tag -1\nb requires a\n}";
    for options in variants() {
        let warnings = Communicator::threads(3, &options, |world| {
            let plan = world.compile(&parse(text), Pass::ALL)?;
            plan.run([]).map(|()| plan.checked().warnings.len())
        });
        assert_eq!(warnings.unwrap(), [1; 3]);
    }
}

fn fold<T: goalc_schedule::ir::Element>(op: &ReduceOp, left: &[T], right: &[T]) -> Vec<T> {
    let [mut a, b] = [left, right].map(|values| {
        let mut arena = Arena::new(size_of_val(values) as u64, "a test").unwrap();
        arena.bytes().copy_from_slice(bytemuck::cast_slice(values));
        arena
    });
    BuiltInReduction::new(op, T::TYPE).unwrap().apply(a.span(), b.span(), a.span());
    bytemuck::pod_collect_to_vec(a.bytes())
}

#[test]
fn reductions_wrap_and_treat_nan_and_zero_alike_on_either_side() {
    let specials = [f64::NAN, -0.0, 0.0, 1.5, -2.0, f64::INFINITY];
    let (left, right): (Vec<_>, Vec<_>) = specials.iter().flat_map(|&a| specials.map(|b| (a, b))).unzip();
    for (op, ordering) in [(ReduceOp::Min, std::cmp::Ordering::Less), (ReduceOp::Max, std::cmp::Ordering::Greater)] {
        for ((a, b), found) in left.iter().zip(&right).zip(fold(&op, &left, &right)) {
            let wanted = if a.is_nan() || b.is_nan() {
                f64::NAN
            } else if a.total_cmp(b) == ordering {
                *a
            } else {
                *b
            };
            assert_eq!(found.to_bits(), wanted.to_bits(), "{op} of {a} and {b}");
        }
    }
    assert_eq!(fold(&ReduceOp::Sum, &[250_u8; 70], &[10; 70]), [4; 70]);
    assert_eq!(fold(&ReduceOp::Prod, &[i32::MAX; 17], &[2; 17]), [-2; 17]);
    assert_eq!(fold(&ReduceOp::Min, &[u64::MAX; 9], &[2; 9]), [2; 9]);
    assert_eq!(fold(&ReduceOp::Xor, &[0b1100_i64; 9], &[0b1010; 9]), [0b0110; 9]);
    let complex = |re: f32, im| [num_complex::Complex::new(re, im); 9];
    assert_eq!(fold(&ReduceOp::Prod, &complex(1.0, 2.0), &complex(3.0, 4.0)), complex(-5.0, 10.0));
    assert!(BuiltInReduction::new(&ReduceOp::Max, ElementType::C128).is_none());
}

#[test]
fn a_trial_notices_wrong_data() {
    let error = Communicator::threads(2, &options(), |world| {
        let ring = goalc_schedule::lang::Template::from_library("allreduce/ring")?;
        let mut harness = Harness::new(&world.load(&ring, &Default::default(), &[])?)?;
        harness.run()?;
        assert!(harness.verify()?);
        harness.bytes("dst").unwrap()[8 * 77] ^= world.rank() as u8;
        harness.verify()
    });
    assert_eq!(error.unwrap_err().message(), "wrong data: on rank 1, dst[77..78] is not what allreduce gives");
}
