//! Reaches the MPI library's own functions, and the profiler that may lie before or after this library.
//!
//! A profiler defines `MPI_Allreduce` and calls `PMPI_Allreduce`. This library defines both names, so that it can lie
//! between a profiler and MPI whichever is loaded first. It must therefore call the functions that it replaces through
//! [`call_mpi`], and not by their names.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use goalc::schedule::Collective;
use goalc::{Error, ErrorKind};
use mpi::ffi::*;

use crate::log;

pub const SUCCESS: c_int = MPI_SUCCESS as c_int;

/// A function that only the MPI library defines, by which to recognise it.
const MPI_LANDMARK: &str = "PMPI_Get_version";

/// The address of a symbol, or 0. `scope` is one of `dlsym`'s pseudo-handles.
fn find(scope: *mut c_void, name: &str) -> usize {
    let name = CString::new(name).expect("a function's name has no NUL");
    // SAFETY: the name ends in NUL.
    unsafe { libc::dlsym(scope, CStr::as_ptr(&name)) }.expose_provenance()
}

/// Where the program or shared library that holds an address is loaded.
fn object_of(address: usize) -> Option<usize> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: the address is only looked up, and the result is filled in if the call returns other than 0.
    unsafe {
        let is_found = libc::dladdr(std::ptr::without_provenance(address), info.as_mut_ptr()) != 0;
        is_found.then(|| info.assume_init().dli_fbase.addr())
    }
}

/// The definition that follows this library's. A program that links MPI before this library has MPI's first.
pub fn next_definition(name: &str) -> usize {
    match find(libc::RTLD_NEXT, name) {
        0 => find(libc::RTLD_DEFAULT, name),
        address => address,
    }
}

/// The wrapper of an `MPI_` function in a profiler that was loaded after this library.
pub fn following_profiler(name: &str) -> Option<usize> {
    let next = find(libc::RTLD_NEXT, name);
    (next != 0 && object_of(next) != object_of(next_definition(MPI_LANDMARK))).then_some(next)
}

/// Whether a profiler wraps an `MPI_` function, before or after this library.
pub fn has_profiler(name: &str) -> bool {
    let this_library = object_of((has_profiler as *const ()).addr());
    object_of(find(libc::RTLD_DEFAULT, name)) != this_library || following_profiler(name).is_some()
}

/// Calls the function at an address, which takes exactly the given arguments.
macro_rules! call_at {
    ($address:expr, ($($argument:expr),*)) => {{
        let address = std::ptr::with_exposed_provenance::<std::ffi::c_void>($address);
        std::mem::transmute::<*const std::ffi::c_void, unsafe extern "C" fn($($crate::native::inferred!($argument)),*) -> std::ffi::c_int>(address)($($argument),*)
    }};
}

macro_rules! inferred {
    ($argument:expr) => {
        _
    };
}

/// Calls the MPI library's own function. Not all are in the bindings, so the arguments' types are not checked.
macro_rules! call_mpi {
    ($name:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::LazyLock<usize> =
            std::sync::LazyLock::new(|| $crate::native::next_definition(stringify!($name)));
        $crate::native::call_at!(*ADDRESS, ($($argument),*))
    }};
}

/// Exports an MPI function. `$name` goes to a following profiler if there is one, and otherwise runs `$direct`.
/// `$profiled`, the `PMPI_` name, runs `$indirect`.
macro_rules! export {
    ($name:ident $profiled:ident($($argument:ident: $type:ty),*), $direct:expr, $indirect:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> std::ffi::c_int {
            static PROFILER: std::sync::LazyLock<Option<usize>> =
                std::sync::LazyLock::new(|| $crate::native::following_profiler(stringify!($name)));
            // SAFETY: the arguments are the program's, to the MPI function of this name.
            unsafe {
                match *PROFILER {
                    Some(profiler) => $crate::native::call_at!(profiler, ($($argument),*)),
                    None => $direct,
                }
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $profiled($($argument: $type),*) -> std::ffi::c_int {
            // SAFETY: as above.
            unsafe { $indirect }
        }
    };
}

/// Exports a function that does the same under its `MPI_` and its `PMPI_` name.
macro_rules! export_both {
    ($name:ident $profiled:ident $arguments:tt, $body:expr) => {
        $crate::native::export!($name $profiled $arguments, $body, $body);
    };
}

pub(crate) use {call_at, call_mpi, export, export_both, inferred};

thread_local! {
    static IS_PASSING_ON: Cell<bool> = const { Cell::new(false) };
}

/// Has `call` pass a call on to a Fortran binding, whose own call of a `PMPI_` name must not be offered again.
#[cfg(open_mpi)]
pub fn while_passing_on(call: impl FnOnce() -> c_int) {
    IS_PASSING_ON.set(true);
    call();
    IS_PASSING_ON.set(false);
}

/// Whether this call of a `PMPI_` name comes from [`while_passing_on`].
pub fn take_passing_on() -> bool {
    IS_PASSING_ON.replace(false)
}

struct OwnProcess(MPI_Comm, c_int);

// SAFETY: a handle is a plain value. The program's level of thread support says which threads may call MPI with it.
unsafe impl Send for OwnProcess {}
// SAFETY: as above.
unsafe impl Sync for OwnProcess {}

static OWN_PROCESS: OnceLock<OwnProcess> = OnceLock::new();

/// Makes the communicator of [`own_process`].
///
/// # Safety
/// All ranks must have just initialised MPI.
pub unsafe fn start() {
    // SAFETY: the caller promises it.
    OWN_PROCESS.get_or_init(|| unsafe {
        let (mut comm, mut rank) = (RSMPI_COMM_NULL, 0);
        PMPI_Comm_rank(RSMPI_COMM_WORLD, &mut rank);
        call_mpi!(PMPI_Comm_dup(RSMPI_COMM_WORLD, &raw mut comm));
        OwnProcess(comm, rank)
    });
}

/// A private communicator for a process's messages to itself, and its rank there.
///
/// It has all ranks, because MPICH 4.0 handles one of a single rank outside its progress engine. A message on that does not
/// end another thread's wait.
pub fn own_process() -> (MPI_Comm, c_int) {
    let &OwnProcess(comm, rank) = OWN_PROCESS.get().expect("MPI has been initialised");
    (comm, rank)
}

/// Lets MPI advance the program's own messages, by probing for one that is never sent.
pub fn probe() {
    let (comm, rank) = own_process();
    // SAFETY: it only looks.
    unsafe { PMPI_Iprobe(rank, 0, comm, &mut 0, RSMPI_STATUS_IGNORE) };
}

/// The rank in `MPI_COMM_WORLD` of each rank of a communicator's own or remote group, unless some have none.
///
/// # Safety
/// The communicator must be live, and have such a group.
pub unsafe fn world_ranks(comm: MPI_Comm, is_remote: bool) -> Option<Vec<usize>> {
    // SAFETY: each call writes only its results, and both lists have an entry for each rank.
    unsafe {
        let (mut group, mut world, mut relation, mut size) = (RSMPI_GROUP_NULL, RSMPI_GROUP_NULL, RSMPI_UNEQUAL, 0);
        let _ = if is_remote { PMPI_Comm_remote_group(comm, &mut group) } else { PMPI_Comm_group(comm, &mut group) };
        PMPI_Comm_group(RSMPI_COMM_WORLD, &mut world);
        PMPI_Group_size(group, &mut size);
        let ranks: Vec<c_int> = (0..size).collect();
        let mut translated = ranks.clone();
        // Translating can take quadratic time, which a duplicate of the whole world need not pay.
        PMPI_Group_compare(group, world, &mut relation);
        if relation != RSMPI_IDENT {
            PMPI_Group_translate_ranks(group, size, ranks.as_ptr(), world, translated.as_mut_ptr());
        }
        PMPI_Group_free(&mut group);
        PMPI_Group_free(&mut world);
        // `MPI_UNDEFINED` is negative.
        translated.into_iter().map(|rank| usize::try_from(rank).ok()).collect()
    }
}

/// goalc's own calls on the program's communicator fail only if MPI has, and the program's handler may have returned.
fn require_success(status: c_int) {
    if status != SUCCESS {
        log::fail(Error::new(ErrorKind::Failed, format!("a collective of the MPI library failed with code {status}")));
    }
}

/// The largest of each number over all ranks.
///
/// # Safety
/// All ranks of a live intracommunicator must call this.
pub unsafe fn largest<const N: usize>(comm: MPI_Comm, own: [i64; N]) -> [i64; N] {
    let mut all = [0; N];
    let (src, dst) = (own.as_ptr(), all.as_mut_ptr());
    // SAFETY: both arrays have N elements.
    require_success(unsafe { call_mpi!(PMPI_Allreduce(src, dst, N as c_int, RSMPI_INT64_T, RSMPI_MAX, comm)) });
    all
}

/// The numbers of all ranks, one rank after the other.
///
/// # Safety
/// All ranks of a live intracommunicator of that size must call this, with equally many numbers.
pub unsafe fn allgather(comm: MPI_Comm, size: usize, own: &[u64]) -> Vec<u64> {
    let mut all = vec![0_u64; size * own.len()];
    let (src, dst, count) = (own.as_ptr(), all.as_mut_ptr(), own.len() as c_int);
    // SAFETY: there is room for each rank's numbers.
    require_success(unsafe { call_mpi!(PMPI_Allgather(src, count, RSMPI_UINT64_T, dst, count, RSMPI_UINT64_T, comm)) });
    all
}

/// A collective that moves blocks of bytes, which follow each other in their buffers.
pub struct ByteTransfer<'a> {
    pub collective: Collective,
    /// Whether it is the `v` form. If not, the first of the sizes stands for all.
    pub is_varying: bool,
    pub root: usize,
    pub src: *const u8,
    pub sent: &'a [usize],
    /// The one buffer of a broadcast.
    pub dst: *mut u8,
    pub received: &'a [usize],
}

impl ByteTransfer<'_> {
    /// Whether MPI's integers can count it.
    pub fn is_countable(&self) -> bool {
        [self.sent, self.received].iter().all(|sizes| c_int::try_from(sizes.iter().sum::<usize>()).is_ok())
    }

    /// Runs it as the MPI library's own collective.
    ///
    /// # Safety
    /// All ranks of a live intracommunicator must make a matching call. The buffers must hold the blocks and be apart.
    #[cold]
    pub unsafe fn run(&self, comm: MPI_Comm) {
        fn counts_and_displacements(sizes: &[usize]) -> (Vec<c_int>, Vec<c_int>) {
            let counts: Vec<_> = sizes.iter().map(|&size| size as c_int).collect();
            let displacements = counts.iter().scan(0, |next, count| Some(std::mem::replace(next, *next + count)));
            let displacements = displacements.collect();
            (counts, displacements)
        }
        let (sent, origins) = counts_and_displacements(self.sent);
        let (received, places) = counts_and_displacements(self.received);
        let (given, taken) = (sent.first().copied().unwrap_or(0), received.first().copied().unwrap_or(0));
        let (sent, origins, received, places) = (sent.as_ptr(), origins.as_ptr(), received.as_ptr(), places.as_ptr());
        let (src, dst, root) = (self.src, self.dst, self.root as c_int);
        // SAFETY: the caller promises it.
        require_success(unsafe {
            let byte = RSMPI_UINT8_T;
            match (self.collective, self.is_varying) {
                (Collective::Bcast, _) => call_mpi!(PMPI_Bcast(dst, taken, byte, root, comm)),
                (Collective::Gather, false) => call_mpi!(PMPI_Gather(src, given, byte, dst, taken, byte, root, comm)),
                (Collective::Scatter, false) => call_mpi!(PMPI_Scatter(src, given, byte, dst, taken, byte, root, comm)),
                (Collective::Allgather, false) => call_mpi!(PMPI_Allgather(src, given, byte, dst, taken, byte, comm)),
                (Collective::Alltoall, false) => call_mpi!(PMPI_Alltoall(src, given, byte, dst, taken, byte, comm)),
                (Collective::Gather, true) => {
                    call_mpi!(PMPI_Gatherv(src, given, byte, dst, received, places, byte, root, comm))
                }
                (Collective::Scatter, true) => {
                    call_mpi!(PMPI_Scatterv(src, sent, origins, byte, dst, taken, byte, root, comm))
                }
                (Collective::Allgather, true) => {
                    call_mpi!(PMPI_Allgatherv(src, given, byte, dst, received, places, byte, comm))
                }
                (Collective::Alltoall, true) => {
                    call_mpi!(PMPI_Alltoallv(src, sent, origins, byte, dst, received, places, byte, comm))
                }
                (other, _) => unreachable!("{other} moves no blocks"),
            }
        });
    }
}
