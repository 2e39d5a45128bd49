//! The same properties on MPI processes. Each test starts itself again under `mpirun`.

use std::process::{Command, Output};

use mpi::traits::{Communicator as _, Destination, Source};

use super::*;

const INSIDE: &str = "GOALC_TEST_UNDER_MPI";

/// Runs `body` on that many processes. Only the process that started them gets a result.
fn on_processes(ranks: usize, body: impl FnOnce(&mpi::topology::SimpleCommunicator) -> Result<()>) -> Option<Output> {
    if std::env::var_os(INSIDE).is_some() {
        let (universe, _) = mpi::initialize_with_threading(mpi::Threading::Multiple).unwrap();
        body(&universe.world()).unwrap();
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
    if let Some(Output { status, stdout, stderr }) = on_processes(ranks, body) {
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
            outrun_a_late_peer(&world)?;
            keep_many_in_flight(&world)?;
            discover_back_to_back(&world)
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
