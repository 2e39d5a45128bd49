//! The same properties on MPI processes. Each test starts itself again under `mpirun`.

use std::process::{Command, Output};

use mpi::environment::Universe;
use mpi::traits::{Communicator as _, Destination, Source};

use super::*;

const INSIDE: &str = "GOALC_TEST_UNDER_MPI";

/// Runs `body` on that many processes. Only the process that started them gets a result.
fn on_processes(ranks: usize, body: impl FnOnce(&mpi::topology::SimpleCommunicator) -> Result<()>) -> Option<Output> {
    with_universe(ranks, |universe| body(&universe.world()))
}

/// The same for a body that finalises MPI itself, by dropping the universe.
fn with_universe(ranks: usize, body: impl FnOnce(Universe) -> Result<()>) -> Option<Output> {
    if std::env::var_os(INSIDE).is_some() {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
        body(universe).unwrap();
        return None;
    }
    let environment =
        [INSIDE, "OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "OMPI_MCA_rmaps_base_oversubscribe"];
    let mut mpirun = Command::new(std::env::var_os("GOALC_MPIRUN").unwrap_or("mpirun".into()));
    mpirun
        .envs(environment.map(|name| (name, "1")))
        .args(["-n", &ranks.to_string()])
        .arg(std::env::current_exe().unwrap());
    Some(mpirun.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]).output().unwrap())
}

fn passes_on(ranks: usize, body: impl FnOnce(&mpi::topology::SimpleCommunicator) -> Result<()>) {
    assert_all_passed(ranks, on_processes(ranks, body));
}

fn assert_all_passed(ranks: usize, output: Option<Output>) {
    if let Some(Output { status, stdout, stderr }) = output {
        let passed = String::from_utf8_lossy(&stdout).matches("1 passed").count();
        assert!(status.success() && passed == ranks, "{}", String::from_utf8_lossy(&stderr));
    }
}

#[test]
fn every_transport_gives_the_bits_of_a_sequential_interpreter() {
    passes_on(3, |world| {
        variants().iter().zip((2000..).step_by(100)).try_for_each(|(options, first)| {
            let world = Communicator::from_mpi(world, options)?;
            run_cases(&world, first..first + 15)?;
            regions::transpose_a_large_matrix(&world)?;
            outrun_a_late_peer(&world)?;
            keep_many_in_flight(&world)?;
            discover_back_to_back(&world)
        })
    });
}

#[test]
fn every_pass_keeps_those_bits_in_strided_regions() {
    passes_on(4, |world| {
        let worlds = [true, false].map(|shared_memory| Options { shared_memory, ..options() });
        let worlds = worlds.map(|options| Communicator::from_mpi(world, &options).unwrap());
        (3..120).step_by(8).try_for_each(|seed| {
            let case = Case::with_regions(seed, 4);
            let stages = passes::rewrites(seed, &case);
            worlds.iter().try_for_each(|world| passes::run_rewrites(world, &case, &stages))
        })
    });
}

#[test]
fn waiting_on_one_communicator_drives_the_others_and_the_hosts_own_messages() {
    passes_on(2, |world| {
        let [first, second] = [options(), options()].map(|options| Communicator::from_mpi(world, &options).unwrap());
        let (plans, peer) = ([shift(&first)?, shift(&second)?], world.process_at_rank(1 - world.rank()));
        let (src, [mut early, mut late], mut large) =
            ([world.rank() as u64; 300], [[9_u64; 300]; 2], vec![7_u8; 8 << 20]);
        let binds = |dst| [Bind::input("src", &src), Bind::output::<u64>("dst", dst)];
        if world.rank() == 0 {
            mpi::request::scope(|requests| {
                let pending = peer.immediate_receive_into(requests, &mut large[..]);
                scope(|scope| scope.start(&plans[0], binds(&mut early)).and_then(|_| plans[1].run(binds(&mut late))))
                    .unwrap();
                pending.wait();
            });
        } else {
            peer.synchronous_send(&large[..]);
            plans[0].run(binds(&mut early))?;
            plans[1].run(binds(&mut late))?;
        }
        assert_eq!([early, late], [src; 2]);
        Ok(())
    });
}

#[test]
fn a_failing_rank_ends_every_process() {
    let body = |world: &_| failures::relay(&Communicator::from_mpi(world, &Options::default())?, |_| panic!("boom"));
    if let Some(Output { status, stderr, .. }) = on_processes(3, body) {
        assert_eq!(status.code(), Some(1));
        assert!(String::from_utf8_lossy(&stderr).contains("error: the host's code panicked: boom"));
    }
}

#[test]
fn a_message_above_two_gibibytes_arrives_whole() {
    passes_on(2, |world| {
        let world = Communicator::from_mpi(world, &Options { shared_memory: false, ..options() })?;
        let plan = world.compile(
            &parse("num_ranks 2\ninout x: u8[(1 << 31) + 9]\nrank 0 { send x to 1 }\nrank 1 { recv x from 0 }"),
            &[],
        )?;
        let (mut x, marks) = (vec![0_u8; (1 << 31) + 9], [0, (1 << 30) - 1, 1 << 30, 1 << 31, (1 << 31) + 8]);
        marks.iter().zip(1..).filter(|_| world.rank() == 0).for_each(|(&at, mark)| x[at] = mark);
        plan.run([Bind::output("x", &mut x)])?;
        assert_eq!(marks.map(|at| x[at]), [1, 2, 3, 4, 5]);
        Ok(())
    });
}

#[test]
fn nothing_runs_once_mpi_is_finalised() {
    let body = |universe: Universe| {
        let mpi_world = universe.world();
        let mut plans = Vec::new();
        for options in [options(), Options { shared_memory: false, progress_thread: true, ..options() }] {
            let world = Communicator::from_mpi(&mpi_world, &options)?;
            plans.push((shift(&world)?, world));
        }
        drop(universe);

        let mut errors = vec![Communicator::from_mpi(&mpi_world, &options()).map(drop)];
        let (src, mut dst) = ([0_u64; 300], [0_u64; 300]);
        for (plan, world) in &plans {
            errors.push(plan.run([Bind::input("src", &src), Bind::output("dst", &mut dst)]));
            errors.push(scope(|scope| {
                scope.start(plan, [Bind::input("src", &src), Bind::output("dst", &mut dst)]).map(drop)
            }));
            errors.push(shift(world).map(drop));
            errors.push(collective::Collectives::new(world).run(collective::Call::barrier()));
        }
        for error in errors {
            assert!(error.unwrap_err().message().contains("MPI has been finalised"));
        }
        Ok(())
    };
    assert_all_passed(2, with_universe(2, body));
}

#[test]
fn finalising_mpi_during_a_run_ends_every_process() {
    let body = |universe: Universe| {
        let plan = shift(&Communicator::from_mpi(&universe.world(), &options())?)?;
        let (src, mut dst) = ([0_u64; 300], [0_u64; 300]);
        scope(|scope| {
            let request = scope.start(&plan, [Bind::input("src", &src), Bind::output("dst", &mut dst)])?;
            drop(universe);
            request.wait()
        })
    };
    if let Some(Output { status, stderr, .. }) = with_universe(2, body) {
        let stderr = String::from_utf8_lossy(&stderr);
        assert!(stderr.contains("error: MPI is being finalised while a schedule is running"), "{stderr}");
        assert_eq!(status.code(), Some(2));
    }
}
