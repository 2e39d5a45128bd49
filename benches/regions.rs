//! The library's transposition and halo exchange, against MPI's derived datatypes. Run it under `mpirun`.
//!
//! A datatype can transpose at either end of a message, so both are timed and the faster counts. As a control, MPI also
//! races against itself.
#![allow(unsafe_code)]

use std::time::Instant;

use goalc::lang::{Instance, Template};
use goalc::passes::Pass;
use goalc::runtime::{Bind, Communicator, Options};
use mpi::collective::SystemOperation;
use mpi::datatype::{Equivalence, UserDatatype};
use mpi::raw::AsRaw;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator as _, CommunicatorCollectives};
use mpi::{Address, Count, ffi};

const MATRICES: [usize; 5] = [256, 1000, 2048, 4096, 6000];
const BLOCKS: [usize; 5] = [16, 40, 64, 100, 160];
const SAMPLES: usize = 11;
/// A sample has as many calls as move this many elements, which takes some milliseconds.
const ELEMENTS_PER_SAMPLE: usize = 1 << 21;

/// The median seconds of each contender on the slowest rank. They take turns, so that all meet the same disturbances.
fn race<const N: usize>(world: &SimpleCommunicator, calls: usize, mut run: impl FnMut(usize)) -> [f64; N] {
    let mut own = vec![0.0; N * SAMPLES];
    for (sample, contender) in (0..SAMPLES).flat_map(|sample| (0..N).map(move |turn| (sample, (turn + sample) % N))) {
        world.barrier();
        let started = Instant::now();
        (0..calls).for_each(|_| run(contender));
        own[contender * SAMPLES + sample] = started.elapsed().as_secs_f64() / calls as f64;
    }
    let mut slowest = own.clone();
    world.all_reduce_into(&own[..], &mut slowest[..], SystemOperation::max());
    std::array::from_fn(|at| *slowest[at * SAMPLES..][..SAMPLES].select_nth_unstable_by(SAMPLES / 2, f64::total_cmp).1)
}

/// `outer` lines of `inner` elements, each given as a count and a stride.
fn plane(outer: (usize, usize), inner: (usize, usize)) -> UserDatatype {
    let line = UserDatatype::vector(inner.0 as Count, 1, inner.1 as Count, &f64::equivalent_datatype());
    UserDatatype::heterogeneous_vector(outer.0 as Count, 1, (outer.1 * size_of::<f64>()) as Address, &line)
}

/// The seconds of goalc, of MPI, and of MPI again.
type Times = [f64; 3];

fn transpose(world: &SimpleCommunicator, communicator: &Communicator, rows: usize) -> goalc::Result<Times> {
    let (rank, ranks) = (world.rank() as usize, world.size() as usize);
    assert!(rows.is_multiple_of(ranks));
    let slab = rows / ranks;
    let plan =
        communicator.load(&Template::open("tensor/transpose")?, &Instance::new().define("rows", rows), Pass::ALL)?;
    let src: Vec<f64> = (0..slab * rows).map(|at| (rank * slab * rows + at) as f64).collect();
    let mut dst = vec![0.0; src.len()];

    let types = [plane((slab, rows), (slab, 1)), plane((slab, 1), (slab, rows))];
    let [by_rows, by_columns] = [0, 1].map(|at| vec![types[at].as_raw(); ranks]);
    let ones = vec![1; ranks];
    let starts: Vec<Count> = (0..ranks).map(|peer| (peer * slab * size_of::<f64>()) as Count).collect();
    let run = |contender: usize, dst: &mut [f64]| {
        let (sent, received) = match contender {
            0 => return plan.run([Bind::input("src", &src), Bind::output("dst", dst)]).expect("the plan runs"),
            1 | 3 => (&by_rows, &by_columns),
            _ => (&by_columns, &by_rows),
        };
        // SAFETY: each list has an item for every rank, and each square lies within its slab.
        #[rustfmt::skip]
        unsafe {
            ffi::MPI_Alltoallw(
                src.as_ptr().cast(), ones.as_ptr(), starts.as_ptr(), sent.as_ptr(),
                dst.as_mut_ptr().cast(), ones.as_ptr(), starts.as_ptr(), received.as_ptr(), world.as_raw(),
            )
        };
    };
    for contender in 0..3 {
        dst.fill(-1.0);
        run(contender, &mut dst);
        assert!(dst.iter().enumerate().all(|(at, &x)| x == (at % rows * rows + rank * slab + at / rows) as f64));
    }
    let calls = ELEMENTS_PER_SAMPLE.div_ceil(src.len());
    let [own, first, second, first_again, second_again] = race(world, calls, |contender| run(contender, &mut dst));
    Ok([own, first.min(second), first_again.min(second_again)])
}

/// The ranks form a ring along the first axis, and the other two axes wrap round on each rank.
fn halo(world: &SimpleCommunicator, communicator: &Communicator, block: usize) -> goalc::Result<Times> {
    let (rank, ranks, side) = (world.rank(), world.size(), block + 2);
    let instance = Instance::new().define("n", block).define("dims", vec![ranks.into(), 1, 1]);
    let plan = communicator.load(&Template::open("tensor/halo")?, &instance, Pass::ALL)?;
    let at_start: Vec<f64> = (0..side.pow(3)).map(|at| (rank as usize * side.pow(3) + at) as f64).collect();

    let strides = [side * side, side, 1];
    let faces = [[1, 2], [0, 2], [0, 1]].map(|[outer, inner]| plane((block, strides[outer]), (block, strides[inner])));
    let run = |contender: usize, u: &mut [f64]| {
        if contender == 0 {
            return plan.run([Bind::output("u", u)]).expect("the plan runs");
        }
        let start = u.as_mut_ptr();
        for (axis, (step, inner, ghost)) in (0..3).flat_map(|axis| [(axis, (1, block, 0)), (axis, (-1, 1, block + 1))])
        {
            let peer = |step: Count| if axis == 0 { (rank + step).rem_euclid(ranks) } else { rank };
            let layer =
                |at: usize| start.wrapping_add(strides.iter().sum::<usize>() - strides[axis] + at * strides[axis]);
            let face = faces[axis].as_raw();
            // SAFETY: both faces lie within the array, and are apart.
            #[rustfmt::skip]
            unsafe {
                ffi::MPI_Sendrecv(
                    layer(inner).cast(), 1, face, peer(step), 0,
                    layer(ghost).cast(), 1, face, peer(-step), 0, world.as_raw(), ffi::RSMPI_STATUS_IGNORE,
                )
            };
        }
    };
    let [mut u, theirs] = [0, 1].map(|contender| {
        let mut u = at_start.clone();
        run(contender, &mut u);
        u
    });
    assert!(u == theirs && u != at_start);
    Ok(race(world, ELEMENTS_PER_SAMPLE.div_ceil(6 * block * block), |contender| run(contender, &mut u)))
}

fn main() -> goalc::Result<()> {
    let universe = mpi::initialize().expect("MPI starts");
    let world = universe.world();
    let communicator = Communicator::from_mpi(&world, &Options::default())?;
    let print = |line: String| (world.rank() == 0).then(|| println!("{line}"));
    print("| Case | goalc, µs | MPI, µs | Speed | MPI against itself |\n|---|---|---|---|---|".to_owned());
    let row = |case: String, [own, theirs, again]: Times| {
        let speeds = format!("{:.2} | {:.2}", theirs / own, theirs / again);
        print(format!("| {case} | {:.1} | {:.1} | {speeds} |", own * 1e6, theirs * 1e6))
    };
    for rows in MATRICES {
        row(format!("Transposition, {rows}²"), transpose(&world, &communicator, rows)?);
    }
    for block in BLOCKS {
        row(format!("Halo, {block}³"), halo(&world, &communicator, block)?);
    }
    Ok(())
}
