//! Makes communicators of MPI processes.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use goalc_base::{Error, Result, digest};
use goalc_schedule::ir::Hosts;
use mpi::ffi::MPI_Comm;

use super::Communicator;
use super::agreement::different;
use crate::options::Options;
use crate::transport::mpi::{Allgather, Group, Mpi, SendMode};
use crate::transport::mpi_domain::{MpiDomain, TagBlock};
use crate::transport::mpi_finalize::guard_against_finalize;

impl Communicator {
    /// Joins the processes of an MPI intracommunicator, all of which must call this. It uses a duplicate.
    ///
    /// Dropping the last clone and the last plan frees the duplicate, which is collective too. Once MPI has been
    /// finalised, loading and running return an error. Finalising it during a run ends the job.
    pub fn from_mpi(communicator: &impl mpi::traits::Communicator, options: &Options) -> Result<Self> {
        let guard = guard_against_finalize()?;
        let handle: MPI_Comm = communicator.as_raw();
        // SAFETY: the handle is that of a live communicator, and the guard refuses any use after MPI is finalised.
        let joined = unsafe { Self::from_mpi_handle(ptr::from_ref(&handle).cast(), options) }?;
        joined.scheduler().set_shutdown_guard(guard);
        Ok(joined)
    }

    /// The same for a program that reaches MPI in another way than through version 0.8 of the crate `mpi`.
    ///
    /// # Safety
    /// `handle` must point to an `MPI_Comm` of the MPI library that goalc was built with, which has been initialised.
    /// Once MPI is being finalised, the result and its plans may only be dropped.
    pub unsafe fn from_mpi_handle(handle: *const c_void, options: &Options) -> Result<Self> {
        // SAFETY: the caller vouches for the pointer.
        let domain = unsafe { Self::mpi_domain(*handle.cast(), 1, options) }?;
        let tags = domain.reserve_tags().expect("a new domain has tags for a group");
        Self::from_mpi_group(tags, &Vec::from_iter(0..domain.size()), options, &|own| domain.allgather(own))
    }

    /// Collective. Makes a domain in which each process can be in up to `max_groups` groups at a time.
    ///
    /// # Safety
    /// The handle must be null or that of a live communicator.
    #[doc(hidden)]
    pub unsafe fn mpi_domain(parent: MPI_Comm, max_groups: u32, options: &Options) -> Result<Arc<MpiDomain>> {
        // SAFETY: the caller promises it.
        let domain = unsafe { MpiDomain::new(parent, max_groups, options.progress_thread) }?;
        compare_options(&domain, options)?;
        Ok(domain)
    }

    /// Joins some ranks of a domain, all of which must call this, without making an MPI communicator.
    ///
    /// `members` are their ranks in the domain, and `allgather` returns the numbers of all members in that order.
    /// Dropping the result waits for no other rank.
    #[doc(hidden)]
    pub fn from_mpi_group(tags: TagBlock, members: &[usize], options: &Options, allgather: Allgather) -> Result<Self> {
        let domain = tags.domain();
        let rank = members.iter().position(|&member| member == domain.rank());
        let rank = rank.ok_or_else(|| Error::usage("a process can join only a group that it is a member of"))?;
        let hosts = Hosts::new(members.iter().map(|&member| domain.host_leader(member)));
        let mode = match (options.synchronous, options.shared_memory) {
            (true, _) => SendMode::Synchronous,
            (false, true) => SendMode::SharedMemory,
            (false, false) => SendMode::Standard,
        };
        let options = &for_group(options, members.len(), allgather)?;
        let transport = Mpi::new(tags, Group { rank, members, hosts: &hosts, allgather }, mode, options.id_space);
        Self::new(rank, hosts, Box::new(transport), options)
    }
}

/// Collective. A topology of the whole job becomes that of a group of `size` ranks. Any other must be the group's own.
fn for_group(options: &Options, size: usize, allgather: Allgather) -> Result<Options> {
    use mpi::traits::Communicator as _;
    let mut options = options.clone();
    if let Some(topology) = options.machine.as_mut().and_then(|machine| machine.topology.as_mut()) {
        let world = mpi::topology::SimpleCommunicator::world();
        if topology.num_ranks() == world.size() as usize {
            let members = allgather(&[world.rank() as u64]).into_iter().map(|member| member as usize);
            *topology = topology.among(&Vec::from_iter(members))?;
        } else if topology.num_ranks() != size {
            topology.ensure_ranks(world.size() as usize)?;
        }
    }
    Ok(options)
}

/// Collective. Ranks that differ in these would wait for each other in different places, for ever.
fn compare_options(domain: &MpiDomain, options: &Options) -> Result<()> {
    const NAMES: [&str; 3] = ["machines", "choices about shared memory", "choices about synchronous sends"];
    let own = [digest(&format!("{:?}", options.machine)), options.shared_memory.into(), options.synchronous.into()];
    let all = domain.allgather(&own);
    for (rank, theirs) in all.chunks(own.len()).enumerate() {
        if let Some(option) = (0..own.len()).find(|&option| theirs[option] != all[option]) {
            return Err(different(rank, NAMES[option]));
        }
    }
    Ok(())
}
