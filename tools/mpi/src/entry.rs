//! The exported collectives, for C and Fortran. Each offers its call to goalc, and otherwise passes it on to MPI.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Info, MPI_Op, MPI_Request};
use pastey::paste;

use crate::arguments::Caller;
use crate::buffer::{List, TypeList};
#[cfg(open_mpi)]
use crate::fortran::{fortran_functions, from_fortran};
use crate::log::Tally;
use crate::native::{SUCCESS, call_mpi, export};
use crate::{offer, record};

/// Whether the `PMPI_` names are offered to goalc too, because some rank has a profiler that calls them.
pub static TAKES_PROFILED_CALLS: AtomicBool = AtomicBool::new(false);

/// The C type of a kind of argument, given those of a count and of a displacement.
macro_rules! c_type {
    (Source, $($_:ty),*) => { *const c_void };
    (Target, $($_:ty),*) => { *mut c_void };
    (Count, $count:ty, $_:ty) => { $count };
    (Counts, $count:ty, $_:ty) => { *const $count };
    (Places, $_:ty, $place:ty) => { *const $place };
    (Addresses, $($_:ty),*) => { *const ffi::MPI_Aint };
    (Type, $($_:ty),*) => { MPI_Datatype };
    (Types, $($_:ty),*) => { *const MPI_Datatype };
    (Op, $($_:ty),*) => { MPI_Op };
    (Root, $($_:ty),*) => { c_int };
    (Info, $($_:ty),*) => { MPI_Info };
    (Request, $($_:ty),*) => { *mut MPI_Request };
}

/// An argument as `arguments` takes it.
macro_rules! widen {
    (Count, $value:expr) => {
        $value as i64
    };
    (Counts, $list:expr) => {
        List::new($list)
    };
    (Places, $list:expr) => {
        List::new($list)
    };
    (Addresses, $list:expr) => {
        List::new($list)
    };
    (Types, $list:expr) => {
        TypeList::from($list)
    };
    ($other:ident, $value:expr) => {
        $value
    };
}

/// The request, if that is the kind of the argument.
macro_rules! request_in {
    (Request, $request:expr) => {
        Some($request)
    };
    (Info, $_:expr) => {
        None
    };
}

/// Exports a collective under its `MPI_` and its `PMPI_` name. `$form` is its function in `offer`, `$read` its method
/// of `Caller`, and the last arguments are those that follow the communicator.
macro_rules! c_function {
    ($name:ident, $count:ty, $place:ty, $form:ident, $read:ident($($argument:ident: $kind:ident),*), ($($last:ident: $last_kind:ident),*)) => {
        paste! {
            #[expect(non_snake_case, reason = "it is named after its function")]
            mod $name {
                use super::*;

                pub static TALLY: Tally = Tally::new(stringify!($name));

                #[allow(clippy::unnecessary_cast, reason = "counts have 32 or 64 bits")]
                #[allow(clippy::too_many_arguments, reason = "they are MPI's")]
                pub unsafe fn offer_or_pass_on(
                    $($argument: c_type!($kind, $count, $place),)* comm: MPI_Comm, $($last: c_type!($last_kind, (), ()),)*
                ) -> c_int {
                    // SAFETY: the arguments are the program's, to the MPI function of this name.
                    unsafe {
                        let (inside, read) = (record::enter(), |caller: Caller| caller.$read($(widen!($kind, $argument)),*));
                        let status = offer::$form(&TALLY, comm, $($last,)* read)
                            .unwrap_or_else(|| call_mpi!([<P $name>]($($argument,)* comm $(, $last)*)));
                        if let (Some(inside), SUCCESS) = (inside, status) {
                            inside.collective(comm, record::Form::$form, None$(.or(request_in!($last_kind, *$last)))*, read);
                        }
                        status
                    }
                }
            }

            export!(
                $name [<P $name>]($($argument: c_type!($kind, $count, $place),)* comm: MPI_Comm $(, $last: c_type!($last_kind, (), ()))*),
                $name::offer_or_pass_on($($argument,)* comm, $($last,)*),
                match TAKES_PROFILED_CALLS.load(Ordering::Relaxed) && !crate::native::take_passing_on() {
                    true => $name::offer_or_pass_on($($argument,)* comm, $($last,)*),
                    false => call_mpi!([<P $name>]($($argument,)* comm $(, $last)*)),
                }
            );
        }
    };
}

/// Exports one form of a collective: for C, with MPI 4's large counts if it has counts, and for Fortran.
macro_rules! form {
    ($name:ident, $form:ident, $read:ident $arguments:tt, $last:tt $(, $large:ident)?) => {
        c_function!($name, c_int, c_int, $form, $read $arguments, $last);
        $(
            #[cfg(large_counts)]
            paste! { c_function!([<$name $large>], ffi::MPI_Count, ffi::MPI_Aint, $form, $read $arguments, $last); }
        )?
        #[cfg(open_mpi)]
        fortran_functions!($name, $form, $read $arguments, $last);
    };
}

macro_rules! collectives {
    ($($name:ident $($large:ident)?: $read:ident $arguments:tt;)*) => {
        paste! {
            /// The names of the blocking C functions.
            pub const COLLECTIVES: &[&str] = &[$(stringify!([<MPI_ $name>]),)*];
            $(
                form!([<MPI_ $name>], blocking, $read $arguments, () $(, $large)?);
                form!([<MPI_I $read>], nonblocking, $read $arguments, (request: Request) $(, $large)?);
                #[cfg(not(persistent_extension))]
                form!([<MPI_ $name _init>], persistent, $read $arguments, (info: Info, request: Request) $(, $large)?);
                #[cfg(persistent_extension)]
                form!([<MPIX_ $name _init>], persistent, $read $arguments, (info: Info, request: Request));
            )*
        }
    };
}

collectives! {
    Barrier: barrier();
    Bcast _c: bcast(data: Target, count: Count, datatype: Type, root: Root);
    Reduce _c: reduce(src: Source, dst: Target, count: Count, datatype: Type, op: Op, root: Root);
    Allreduce _c: allreduce(src: Source, dst: Target, count: Count, datatype: Type, op: Op);
    Scan _c: scan(src: Source, dst: Target, count: Count, datatype: Type, op: Op);
    Exscan _c: exscan(src: Source, dst: Target, count: Count, datatype: Type, op: Op);
    Reduce_scatter_block _c: reduce_scatter_block(src: Source, dst: Target, count: Count, datatype: Type, op: Op);
    Reduce_scatter _c: reduce_scatter(src: Source, dst: Target, counts: Counts, datatype: Type, op: Op);
    Gather _c: gather(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type, root: Root);
    Scatter _c: scatter(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type, root: Root);
    Allgather _c: allgather(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type);
    Alltoall _c: alltoall(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type);
    Gatherv _c: gatherv(src: Source, sent: Count, from: Type, dst: Target, counts: Counts, places: Places, to: Type, root: Root);
    Scatterv _c: scatterv(src: Source, counts: Counts, places: Places, from: Type, dst: Target, count: Count, to: Type, root: Root);
    Allgatherv _c: allgatherv(src: Source, sent: Count, from: Type, dst: Target, counts: Counts, places: Places, to: Type);
    Alltoallv _c: alltoallv(
        src: Source, sent: Counts, origins: Places, from: Type, dst: Target, counts: Counts, places: Places, to: Type
    );
    Alltoallw _c: alltoallw(
        src: Source, sent: Counts, origins: Places, from: Types, dst: Target, counts: Counts, places: Places, to: Types
    );
    Neighbor_allgather _c: neighbor_allgather(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type);
    Neighbor_allgatherv _c: neighbor_allgatherv(
        src: Source, sent: Count, from: Type, dst: Target, counts: Counts, places: Places, to: Type
    );
    Neighbor_alltoall _c: neighbor_alltoall(src: Source, sent: Count, from: Type, dst: Target, count: Count, to: Type);
    Neighbor_alltoallv _c: neighbor_alltoallv(
        src: Source, sent: Counts, origins: Places, from: Type, dst: Target, counts: Counts, places: Places, to: Type
    );
    Neighbor_alltoallw _c: neighbor_alltoallw(
        src: Source, sent: Counts, origins: Addresses, from: Types, dst: Target, counts: Counts, places: Addresses, to: Types
    );
}

/// MPICH's Fortran bindings call the C functions, except that `mpi_f08` calls the `PMPI_` names of those without a buffer.
#[cfg(not(open_mpi))]
mod without_buffers {
    use super::*;

    type Error<'a> = Option<&'a mut c_int>;

    #[unsafe(no_mangle)]
    unsafe extern "C" fn mpi_barrier_f08_(comm: &MPI_Comm, error: Error) {
        // SAFETY: the arguments are the program's. MPICH's handles are the same in both languages.
        let status = unsafe { MPI_Barrier(*comm) };
        error.into_iter().for_each(|error| *error = status);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn mpi_ibarrier_f08_(comm: &MPI_Comm, request: *mut MPI_Request, error: Error) {
        // SAFETY: as above.
        let status = unsafe { MPI_Ibarrier(*comm, request) };
        error.into_iter().for_each(|error| *error = status);
    }

    #[unsafe(no_mangle)]
    unsafe extern "C" fn mpi_barrier_init_f08_(
        comm: &MPI_Comm,
        info: &MPI_Info,
        request: *mut MPI_Request,
        error: Error,
    ) {
        // SAFETY: as above.
        let status = unsafe { MPI_Barrier_init(*comm, *info, request) };
        error.into_iter().for_each(|error| *error = status);
    }
}
