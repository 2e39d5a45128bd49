//! Reads the neighbours of a communicator with a topology, and plans the exchange of envelopes among them.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use goalc::Result;
use goalc::collective::Edges;
use goalc::runtime::Communicator;
use goalc::schedule::Schedule;
use mpi::ffi::*;

use crate::envelope;
use crate::native;
use crate::stack::on_large_stack;

/// The most edges, over all ranks, whose messages are aggregated. Every rank plans for all, in about a second for these.
const MAX_AGGREGATED_EDGES: usize = 1 << 16;

pub struct Neighbourhood {
    /// Tells it from the others of this process.
    pub number: usize,
    /// Without those to `MPI_PROC_NULL`, and in the order in which they match.
    pub edges: Edges,
    /// For each destination and each source, the position of its block in MPI's arguments.
    pub sent_blocks: Vec<usize>,
    pub received_blocks: Vec<usize>,
    /// How many blocks those arguments have.
    pub out_degree: usize,
    pub in_degree: usize,
    /// Whether it is a grid with a periodic axis of one or two ranks, along which both neighbours are the same.
    pub has_double_edges: bool,
    /// This rank's part of an exchange of envelopes, if that can join the messages between two hosts.
    pub aggregated: Option<Schedule>,
}

unsafe extern "C" {
    fn goalc_neighbours(
        comm: MPI_Comm,
        degrees: *mut [c_int; 2],
        sources: *mut c_int,
        destinations: *mut c_int,
    ) -> Topology;
}

/// It is repeated in `shim.c`.
#[derive(PartialEq, Eq)]
#[repr(C)]
#[expect(dead_code, reason = "the shim makes them")]
enum Topology {
    None,
    Grid,
    Graph,
}

impl Neighbourhood {
    /// That of a communicator, if it has a topology.
    ///
    /// # Safety
    /// All ranks of a live intracommunicator must call this, and `world` must have the same ranks.
    pub unsafe fn of(comm: MPI_Comm, world: &Communicator) -> Result<Option<Self>> {
        // SAFETY: the caller promises it.
        let Some(own) = (unsafe { Self::read(comm) }) else { return Ok(None) };
        // SAFETY: as above.
        let all = unsafe { edges_to_aggregate(comm, world, &own.edges) };
        let aggregate =
            |all: Vec<Edges>| on_large_stack(|| world.aggregated_exchange(&all, envelope::bytes_on_edges(world)));
        Ok(Some(Self { aggregated: all.map(aggregate).transpose()?, ..own }))
    }

    /// What this rank knows of it by itself.
    ///
    /// # Safety
    /// The communicator must be live.
    pub unsafe fn read(comm: MPI_Comm) -> Option<Self> {
        static NEXT_NUMBER: AtomicUsize = AtomicUsize::new(0);
        let mut degrees = [0; 2];
        // SAFETY: without lists, it only writes the degrees.
        let topology = unsafe { goalc_neighbours(comm, &mut degrees, std::ptr::null_mut(), std::ptr::null_mut()) };
        if topology == Topology::None {
            return None;
        }
        let [mut sources, mut destinations] = degrees.map(|degree| vec![0; degree as usize]);
        // SAFETY: the lists are as long as the degrees.
        unsafe { goalc_neighbours(comm, &mut degrees, sources.as_mut_ptr(), destinations.as_mut_ptr()) };

        // On a grid, what is sent upwards arrives from below. That tells two edges between the same ranks apart.
        let swap = usize::from(topology == Topology::Grid);
        let existing = |peers: &[c_int], swap: usize| -> (Vec<usize>, Vec<usize>) {
            let blocks = (0..peers.len()).map(|position| position ^ swap);
            blocks.filter_map(|block| Some((block, usize::try_from(peers[block]).ok()?))).unzip()
        };
        let has_double_edges =
            topology == Topology::Grid && sources.chunks(2).any(|pair| pair[0] == pair[1] && pair[0] >= 0);
        let (in_degree, out_degree) = (sources.len(), destinations.len());
        let ((sent_blocks, destinations), (received_blocks, sources)) =
            (existing(&destinations, 0), existing(&sources, swap));
        let edges = Edges { destinations, sources };
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        Some(Self {
            number,
            edges,
            sent_blocks,
            received_blocks,
            out_degree,
            in_degree,
            has_double_edges,
            aggregated: None,
        })
    }
}

/// The edges of all ranks, if hosts have several ranks and the graph is small enough.
///
/// # Safety
/// As for [`Neighbourhood::of`].
unsafe fn edges_to_aggregate(comm: MPI_Comm, world: &Communicator, own: &Edges) -> Option<Vec<Edges>> {
    const NO_RANK: u64 = u64::MAX;
    if [1, world.size()].contains(&world.hosts().num_hosts()) {
        return None;
    }
    // SAFETY: the caller promises it.
    let [degree] = unsafe { native::largest(comm, [own.destinations.len().max(own.sources.len()) as i64]) };
    let degree = Some(degree as usize).filter(|degree| (1..=MAX_AGGREGATED_EDGES / world.size()).contains(degree))?;
    let padded =
        |ranks: &[usize]| Vec::from_iter((0..degree).map(|at| ranks.get(at).map_or(NO_RANK, |&rank| rank as u64)));
    let unpadded = |ranks: &[u64]| ranks.iter().filter(|&&rank| rank != NO_RANK).map(|&rank| rank as usize).collect();
    // SAFETY: the caller promises it, and all have the same degree.
    let all =
        unsafe { native::allgather(comm, world.size(), &[padded(&own.destinations), padded(&own.sources)].concat()) };
    let edges_of =
        |lists: &[u64]| Edges { destinations: unpadded(&lists[..degree]), sources: unpadded(&lists[degree..]) };
    Some(all.chunks(2 * degree).map(edges_of).collect())
}
