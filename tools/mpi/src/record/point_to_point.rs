//! The exported point-to-point calls. Unless a recording is on, each goes straight to MPI.
//!
//! The `PMPI_` names are recorded too, since Open MPI's Fortran bindings call those.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr;

use goalc::interop::recording::format::{Event, Operation};
use mpi::ffi::*;
use pastey::paste;

use super::{Form, Inside, Subject, enter, poll};
use crate::native::{SUCCESS, call_mpi, export_both};

/// Requests of one call that need no allocation.
const FEW: usize = 8;

/// Exports a function. While recording, `$recorded` runs instead, with an [`Inside`] as `$inside`, and with `$call` as a
/// macro that makes the call on the arguments as they are then.
macro_rules! wrap {
    ($name:ident $arguments:tt, |$($rest:tt)*) => {
        wrap!(enter(), $name $arguments, |$($rest)*);
    };
    ($enter:ident $subject:tt, $name:ident($($argument:ident: $type:ty),*), |$inside:ident, $call:ident| $recorded:expr) => {
        paste! {
            export_both!($name [<P $name>]($($argument: $type),*), {
                $(
                    #[allow(unused_mut, reason = "only a status is replaced")]
                    let mut $argument = $argument;
                )*
                macro_rules! $call {
                    () => { call_mpi!([<P $name>]($($argument),*)) };
                }
                match $enter $subject {
                    None => $call!(),
                    Some($inside) => $recorded,
                }
            });
        }
    };
}

/// Exports a function with counts, and its form with MPI 4's large ones. `Count` stands for their type.
macro_rules! wrap_with_counts {
    ($name:ident $($rest:tt)*) => {
        paste! {
            const _: () = {
                type Count = c_int;
                wrap!($name $($rest)*);
            };
            #[cfg(large_counts)]
            const _: () = {
                type Count = MPI_Count;
                wrap!([<$name _c>] $($rest)*);
            };
        }
    };
}

/// A message as the program gives it.
struct Outgoing {
    count: i64,
    datatype: MPI_Datatype,
    peer: c_int,
    tag: c_int,
}

impl Inside {
    /// Records a send that has returned with `code`, and returns that.
    ///
    /// # Safety
    /// The arguments must be those of that call.
    unsafe fn send(
        &self,
        code: c_int,
        form: Form,
        sent: Outgoing,
        comm: MPI_Comm,
        request: *const MPI_Request,
    ) -> c_int {
        // SAFETY: the caller promises it, and a call that succeeds has valid arguments.
        self.with_success(code, |recorder| unsafe {
            let group = recorder.group(comm);
            if let Some(message) = group.message(sent.peer, sent.tag, sent.bytes()) {
                recorder.begin(form, &group, Operation::Send(message), request.as_ref().copied());
            }
        })
    }

    /// Records a blocking receive, and the send that it makes beside, if any.
    ///
    /// # Safety
    /// As above, and the status must not be ignored.
    unsafe fn receive(&self, code: c_int, sent: Option<Outgoing>, comm: MPI_Comm, status: *const MPI_Status) -> c_int {
        // SAFETY: as above.
        self.with_success(code, |recorder| unsafe {
            let group = recorder.group(comm);
            let message = sent.and_then(|sent| group.message(sent.peer, sent.tag, sent.bytes()));
            let send = message.map(|message| recorder.start(&group, Operation::Send(message)));
            let operation = recorder.start(&group, Operation::Receive);
            recorder.write(&Event::Wait { operation, received: group.received(&*status) });
            send.into_iter().for_each(|operation| recorder.write(&Event::Wait { operation, received: None }));
        })
    }

    fn with_success(&self, code: c_int, note: impl FnOnce(&mut super::Recorder)) -> c_int {
        if code == SUCCESS {
            self.with(note);
        }
        code
    }
}

impl Outgoing {
    fn new(count: impl Into<i64>, datatype: MPI_Datatype, peer: c_int, tag: c_int) -> Self {
        Self { count: count.into(), datatype, peer, tag }
    }

    /// # Safety
    /// The datatype must be live, unless there are no elements.
    unsafe fn bytes(&self) -> u64 {
        let mut size = 0;
        if self.count > 0 {
            // SAFETY: the caller promises it.
            unsafe { PMPI_Type_size_x(self.datatype, &mut size) };
        }
        self.count as u64 * size as u64
    }
}

/// Room for a call's requests or statuses, which is on the stack if they are few. A poll cannot afford more.
struct Room<T> {
    few: [MaybeUninit<T>; FEW],
    many: Vec<T>,
}

impl<T> Room<T> {
    #[inline(always)]
    fn new() -> Self {
        Self { few: [const { MaybeUninit::uninit() }; FEW], many: Vec::new() }
    }

    /// The result leads to so many items, for as long as this lives and is not moved.
    #[inline(always)]
    fn filled(&mut self, count: usize, item: impl Fn(usize) -> T) -> *mut T {
        if count > FEW {
            self.many.extend((0..count).map(item));
            return self.many.as_mut_ptr();
        }
        // With a fixed count the loop is unrolled, and does not become a call of `memcpy`.
        (0..FEW).filter(|&place| place < count).for_each(|place| _ = self.few[place].write(item(place)));
        self.few.as_mut_ptr().cast()
    }
}

/// Evaluates `$body` with `$statuses` leading to `$count` statuses, also if the program ignores them.
macro_rules! with_statuses {
    ($statuses:ident, $count:expr, $body:expr) => {{
        let mut own = Room::new();
        if $statuses == RSMPI_STATUS_IGNORE || $statuses == RSMPI_STATUSES_IGNORE {
            $statuses = own.filled(c_int::max($count, 1) as usize, |_| std::mem::zeroed());
        }
        $body
    }};
}

type Source = *const c_void;
type Target = *mut c_void;
type Requests = *mut MPI_Request;
type Status = *mut MPI_Status;

macro_rules! sends {
    ($($blocking:ident $nonblocking:ident $persistent:ident,)*) => {$(
        wrap_with_counts!($blocking(data: Source, count: Count, datatype: MPI_Datatype, peer: c_int, tag: c_int, comm: MPI_Comm),
            |inside, call| inside.send(call!(), Form::blocking, Outgoing::new(count, datatype, peer, tag), comm, ptr::null()));
        sends!($nonblocking as nonblocking);
        sends!($persistent as persistent);
    )*};
    ($name:ident as $form:ident) => {
        wrap_with_counts!(
            $name(data: Source, count: Count, datatype: MPI_Datatype, peer: c_int, tag: c_int, comm: MPI_Comm, request: Requests),
            |inside, call| inside.send(call!(), Form::$form, Outgoing::new(count, datatype, peer, tag), comm, request)
        );
    };
}

sends! {
    MPI_Send MPI_Isend MPI_Send_init,
    MPI_Ssend MPI_Issend MPI_Ssend_init,
    MPI_Bsend MPI_Ibsend MPI_Bsend_init,
    MPI_Rsend MPI_Irsend MPI_Rsend_init,
}

macro_rules! receives {
    ($($name:ident as $form:ident,)*) => {$(
        wrap_with_counts!(
            $name(data: Target, count: Count, datatype: MPI_Datatype, peer: c_int, tag: c_int, comm: MPI_Comm, request: Requests),
            |inside, call| inside.with_success(call!(), |recorder| {
                let group = recorder.group(comm);
                recorder.begin(Form::$form, &group, Operation::Receive, Some(*request));
            })
        );
    )*};
}

receives! {
    MPI_Irecv as nonblocking,
    MPI_Recv_init as persistent,
}

wrap_with_counts!(
    MPI_Recv(data: Target, count: Count, datatype: MPI_Datatype, peer: c_int, tag: c_int, comm: MPI_Comm, status: Status),
    |inside, call| with_statuses!(status, 1, inside.receive(call!(), None, comm, status))
);
wrap_with_counts!(
    MPI_Sendrecv(
        src: Source, sent: Count, from: MPI_Datatype, peer: c_int, tag: c_int,
        dst: Target, count: Count, to: MPI_Datatype, source: c_int, source_tag: c_int, comm: MPI_Comm, status: Status
    ),
    |inside, call| with_statuses!(status, 1, inside.receive(call!(), Some(Outgoing::new(sent, from, peer, tag)), comm, status))
);
wrap_with_counts!(
    MPI_Sendrecv_replace(
        data: Target, count: Count, datatype: MPI_Datatype, peer: c_int, tag: c_int, source: c_int, source_tag: c_int,
        comm: MPI_Comm, status: Status
    ),
    |inside, call| with_statuses!(status, 1, inside.receive(call!(), Some(Outgoing::new(count, datatype, peer, tag)), comm, status))
);

// A probe only waits, for a message that a later receive takes. A matched probe takes it itself.
wrap!(MPI_Probe(peer: c_int, tag: c_int, comm: MPI_Comm, status: Status), |_inside, call| call!());
wrap!(
    poll(Subject::PROBE), MPI_Iprobe(peer: c_int, tag: c_int, comm: MPI_Comm, found: *mut c_int, status: Status),
    |inside, call| match call!() {
        SUCCESS if *found != 0 => {
            inside.found();
            SUCCESS
        }
        code => code,
    }
);
wrap_with_counts!(
    MPI_Mrecv(data: Target, count: Count, datatype: MPI_Datatype, message: *mut MPI_Message, status: Status),
    |_inside, call| call!()
);
wrap!(
    MPI_Mprobe(peer: c_int, tag: c_int, comm: MPI_Comm, message: *mut MPI_Message, status: Status),
    |inside, call| with_statuses!(status, 1, inside.receive(call!(), None, comm, status))
);
wrap!(
    poll(Subject::PROBE),
    MPI_Improbe(peer: c_int, tag: c_int, comm: MPI_Comm, found: *mut c_int, message: *mut MPI_Message, status: Status),
    |inside, call| with_statuses!(status, 1, match call!() {
        SUCCESS if *found != 0 => inside.receive(SUCCESS, None, comm, status),
        code => code,
    })
);

/// Makes a call that completes requests, and records them. `$completed` then gives the position of each in the array,
/// in the order of their statuses.
macro_rules! completing {
    ($inside:ident, $call:ident, $requests:ident[$count:expr], $statuses:ident[$num_statuses:expr], $completed:expr) => {{
        let count = if $requests.is_null() { 0 } else { c_int::max($count, 0) as usize };
        let mut room = Room::new();
        let handles = room.filled(count, |position| *$requests.add(position));
        with_statuses!($statuses, $num_statuses, {
            let code = $call!();
            for (nth, position) in (code == SUCCESS).then(|| $completed).into_iter().flatten().enumerate() {
                // A loop may go on testing a request that it has completed.
                let handle = *handles.add(position as usize);
                if handle != RSMPI_REQUEST_NULL {
                    $inside.with(|recorder| recorder.complete(handle, &*$statuses.add(nth)));
                }
            }
            code
        })
    }};
}

type Integer = *mut c_int;

// `MPI_UNDEFINED`, as an index or a count, is negative.
wrap!(MPI_Wait(request: Requests, status: Status), |inside, call| completing!(inside, call, request[1], status[1], 0..1));
wrap!(
    poll(Subject::requests(request)), MPI_Test(request: Requests, done: Integer, status: Status),
    |inside, call| completing!(inside, call, request[1], status[1], 0..c_int::from(*done != 0))
);
wrap!(
    MPI_Waitall(count: c_int, requests: Requests, statuses: Status),
    |inside, call| completing!(inside, call, requests[count], statuses[count], 0..count)
);
wrap!(
    poll(Subject::requests(requests)),
    MPI_Testall(count: c_int, requests: Requests, done: Integer, statuses: Status),
    |inside, call| completing!(inside, call, requests[count], statuses[count], 0..count * c_int::from(*done != 0))
);
wrap!(
    MPI_Waitany(count: c_int, requests: Requests, index: Integer, status: Status),
    |inside, call| completing!(inside, call, requests[count], status[1], Some(*index).filter(|&index| index >= 0))
);
wrap!(
    poll(Subject::requests(requests)),
    MPI_Testany(count: c_int, requests: Requests, index: Integer, done: Integer, status: Status),
    |inside, call| completing!(inside, call, requests[count], status[1], Some(*index).filter(|&index| index >= 0 && *done != 0))
);
wrap!(
    MPI_Waitsome(count: c_int, requests: Requests, done: Integer, indices: Integer, statuses: Status),
    |inside, call| completing!(inside, call, requests[count], statuses[count], (0..*done).map(|nth| *indices.add(nth as usize)))
);
wrap!(
    poll(Subject::requests(requests)),
    MPI_Testsome(count: c_int, requests: Requests, done: Integer, indices: Integer, statuses: Status),
    |inside, call| completing!(inside, call, requests[count], statuses[count], (0..*done).map(|nth| *indices.add(nth as usize)))
);
