//! Translates MPI's handles into the numbers of a recording, and writes its events.

use std::ffi::c_int;
use std::sync::Arc;

use goalc::interop::recording::format::{Event, Message, Operation, Writer};
use hashbrown::HashMap;
use mpi::ffi::*;

use super::Form;
use crate::admission::digest;
use crate::arguments::Caller;
use crate::neighbourhood::Neighbourhood;
use crate::{log, native};

pub struct Recorder {
    writer: Writer,
    /// By the handles of communicators.
    groups: HashMap<usize, Arc<Group>>,
    num_groups: u32,
    /// How many communicators there have been for each digest of a parent and of members.
    siblings: HashMap<u64, u64>,
    /// By the handles of requests.
    requests: HashMap<usize, Request>,
    num_operations: u64,
}

pub struct Group {
    number: u32,
    identity: u64,
    /// The rank in `MPI_COMM_WORLD` of each rank that a message can name. It is empty if any is of another job.
    pub peers: Vec<u32>,
    /// This process's rank, in an intracommunicator.
    rank: Option<usize>,
    neighbourhood: Option<Arc<Neighbourhood>>,
}

struct Request {
    group: Arc<Group>,
    /// The number of its operation, while it is active.
    active: Option<u64>,
    is_receive: bool,
    /// What each start of a persistent request does.
    persistent: Option<Operation>,
}

impl Group {
    /// `None` if its collectives are not recorded.
    pub fn caller(&self) -> Option<Caller<'_>> {
        let rank = self.rank.filter(|_| self.peers.len() > 1)?;
        Some(Caller { rank, size: self.peers.len(), neighbourhood: self.neighbourhood.as_ref() })
    }

    /// `None` for `MPI_PROC_NULL`.
    pub fn message(&self, peer: c_int, tag: c_int, bytes: u64) -> Option<Message> {
        Some(Message { peer: *self.peers.get(usize::try_from(peer).ok()?)?, tag: tag as u32, bytes })
    }

    /// What a receive got, unless it was cancelled.
    pub fn received(&self, status: &MPI_Status) -> Option<Message> {
        let (mut is_cancelled, mut bytes) = (0, 0);
        // SAFETY: MPI has filled the status in, and each call writes only its result.
        unsafe {
            PMPI_Test_cancelled(status, &mut is_cancelled);
            PMPI_Get_elements_x(status, RSMPI_UINT8_T, &mut bytes);
        }
        self.message(status.MPI_SOURCE, status.MPI_TAG, bytes.max(0) as u64).filter(|_| is_cancelled == 0)
    }
}

impl Recorder {
    pub fn new(writer: Writer) -> Self {
        let (groups, siblings, requests) = Default::default();
        Self { writer, groups, num_groups: 0, siblings, requests, num_operations: 0 }
    }

    pub fn write(&mut self, event: &Event) {
        self.writer.write(event).unwrap_or_else(|error| log::fail(error));
    }

    /// # Safety
    /// The communicator must be live.
    pub unsafe fn group(&mut self, comm: MPI_Comm) -> Arc<Group> {
        if !self.groups.contains_key(&(comm.0 as usize)) {
            // SAFETY: the caller promises it.
            unsafe { self.add_group(comm, None) };
        }
        self.groups[&(comm.0 as usize)].clone()
    }

    /// All members make the children of a parent in one order, so they come to the same identity without a message.
    /// Without a known parent, the order in which they first use communicators of the same members must do.
    ///
    /// # Safety
    /// The communicators must be live.
    pub unsafe fn add_group(&mut self, comm: MPI_Comm, parent: Option<MPI_Comm>) {
        let (mut is_inter, mut rank) = (0, 0);
        // SAFETY: the caller promises it.
        let (parent, own, remote, neighbourhood) = unsafe {
            PMPI_Comm_test_inter(comm, &mut is_inter);
            PMPI_Comm_rank(comm, &mut rank);
            let remote = (is_inter != 0).then(|| native::world_ranks(comm, true));
            let neighbourhood = (is_inter == 0).then(|| Neighbourhood::read(comm)).flatten().map(Arc::new);
            let is_intra = is_inter == 0;
            (
                parent.filter(|_| is_intra).map(|parent| self.group(parent).identity),
                native::world_ranks(comm, false),
                remote,
                neighbourhood,
            )
        };
        let family = digest(&(
            parent,
            remote.as_ref().map_or((&own, None), |remote| (remote.min(&own), Some(remote.max(&own)))),
        ));
        let siblings = self.siblings.entry(family).or_default();
        *siblings += 1;
        let identity = digest(&(family, *siblings));
        let peers = Vec::from_iter(remote.unwrap_or(own).into_iter().flatten().map(|rank| rank as u32));
        self.write(&Event::Group { identity, members: peers.clone() });
        let rank = (is_inter == 0).then_some(rank as usize);
        self.groups
            .insert(comm.0 as usize, Arc::new(Group { number: self.num_groups, identity, peers, rank, neighbourhood }));
        self.num_groups += 1;
    }

    pub fn forget_group(&mut self, comm: MPI_Comm) {
        self.groups.remove(&(comm.0 as usize));
    }

    pub fn forget_request(&mut self, request: MPI_Request) {
        self.requests.remove(&(request.0 as usize));
    }

    /// Returns the operation's number.
    pub fn start(&mut self, group: &Group, operation: Operation) -> u64 {
        self.write(&Event::Start { group: group.number, operation });
        self.num_operations += 1;
        self.num_operations - 1
    }

    /// Records a call in any form but a blocking receive.
    pub fn begin(&mut self, form: Form, group: &Arc<Group>, operation: Operation, request: Option<MPI_Request>) {
        let is_receive = matches!(operation, Operation::Receive);
        let (active, persistent) = match form {
            Form::persistent => (None, Some(operation)),
            _ => (Some(self.start(group, operation)), None),
        };
        match (request, active) {
            (Some(request), _) => drop(
                self.requests
                    .insert(request.0 as usize, Request { group: group.clone(), active, is_receive, persistent }),
            ),
            (None, operation) => {
                operation.into_iter().for_each(|operation| self.write(&Event::Wait { operation, received: None }))
            }
        }
    }

    pub fn restart(&mut self, handle: MPI_Request) {
        if let Some(mut request) = self.requests.remove(&(handle.0 as usize)) {
            request.active = request.persistent.clone().map(|operation| self.start(&request.group, operation));
            self.requests.insert(handle.0 as usize, request);
        }
    }

    /// Records that the request which had that handle is complete.
    pub fn complete(&mut self, handle: MPI_Request, status: &MPI_Status) {
        let Some(mut request) = self.requests.remove(&(handle.0 as usize)) else { return };
        if let Some(operation) = request.active.take() {
            let received = request.is_receive.then(|| request.group.received(status)).flatten();
            self.write(&Event::Wait { operation, received });
        }
        if request.persistent.is_some() {
            self.requests.insert(handle.0 as usize, request);
        }
    }
}
