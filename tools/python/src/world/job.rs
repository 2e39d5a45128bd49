//! The unsafe parts of `world`: adopting mpi4py's communicator, binding arrays to a schedule's buffers, and making
//! Ctrl-C fatal during a collective call.
#![allow(unsafe_code)]

use std::sync::{Mutex, PoisonError, Weak};

use goalc::Result;
use goalc::runtime::{Arguments, Bind, Communicator, Options, Plan};
use goalc::tensor::Ranks;
use mpi::ffi::RSMPI_Comm_f2c;

use super::functions::{Functions, call_kernel, call_reduction};
use crate::error::usage;
use crate::memory::Array;

/// A communicator, and everything that refers to it.
pub struct Job {
    pub communicator: Communicator,
    pub ranks: Ranks,
    /// Each plan, and whether Python still has a use for it.
    pub plans: Vec<(Weak<()>, Plan)>,
}

// SAFETY: what is not `Send` here are the counts of `Rc`s, all of whose clones are in this one value, and MPI's handles,
// which `join` checks that any thread may use. No run outlives a call, so no thread keeps a note of one.
unsafe impl Send for Job {}

impl Job {
    /// All ranks must call this, with the Fortran handle of a live intracommunicator.
    pub fn join(handle: i32) -> Result<Self> {
        if !mpi::is_initialized() {
            return Err(usage(
                "mpi4py has not started the MPI that goalc was built with: build both with the same one",
            ));
        } else if mpi::environment::threading_support() < mpi::Threading::Serialized {
            return Err(usage(
                "goalc needs MPI's thread level to be `serialized` or `multiple`, as is mpi4py's default",
            ));
        }
        // SAFETY: MPI is running and the handle is live.
        let communicator = unsafe {
            let handle = RSMPI_Comm_f2c(handle);
            Communicator::from_mpi_handle((&raw const handle).cast(), &Options::default())?
        };
        Ok(Self { ranks: Ranks::new(&communicator), communicator, plans: Vec::new() })
    }
}

/// Runs a plan on arrays. What is wrong with them is returned, where the runtime would end the job.
pub fn run(plan: &Plan, arrays: &[(String, Array)], functions: &Functions) -> Result<()> {
    let buffers = || plan.buffers().iter().filter(|buffer| buffer.role.is_input() || buffer.role.is_output());
    let is_missing = |name: &str| plan.length(name) > Some(0) && arrays.iter().all(|given| given.0 != name);
    if let Some(buffer) = buffers().find(|buffer| is_missing(&buffer.name)) {
        return Err(usage(format!("the schedule needs an array for `{}`", buffer.name)));
    }
    let mut binds = Vec::new();
    for (place, (name, array)) in arrays.iter().enumerate() {
        let Some(buffer) = buffers().find(|buffer| buffer.name == *name) else {
            let known = Vec::from_iter(buffers().map(|buffer| buffer.name.as_str())).join(" ");
            return Err(usage(format!("the schedule takes no buffer `{name}`; it takes: {known}")));
        };
        let (len, element, writes) = (plan.length(name).unwrap_or(0), buffer.element, buffer.role.is_output());
        if array.element() != Some(element) || array.0.item_count() != len || !array.0.is_c_contiguous() {
            return Err(usage(format!("`{name}` must be a contiguous array of {len} elements of {element}")));
        } else if writes && array.0.readonly() {
            return Err(usage(format!("the schedule writes `{name}`, but its array is read-only")));
        }
        let addresses = |array: &Array| (array.0.buf_ptr().addr(), array.0.buf_ptr().addr() + array.0.len_bytes());
        let (start, end) = addresses(array);
        let overlaps = |(other, (first, last))| (start.max(first) < end.min(last)).then_some(other);
        if let Some(other) = arrays[..place].iter().map(|(other, array)| (other, addresses(array))).find_map(overlaps) {
            return Err(usage(format!("`{name}` overlaps `{other}`")));
        }
        // SAFETY: the array is aligned, has this type and length, may be written if it is to be, lies apart from the
        // others and outlives the run. As with mpi4py's own calls, no other thread may use it meanwhile.
        binds.push(unsafe { Bind::raw(name, array.0.buf_ptr().cast(), element, len, writes) });
    }
    let mut kernels = Vec::from_iter(
        functions
            .kernels
            .iter()
            .map(|(name, function)| (name, move |arguments: &mut Arguments<'_>| call_kernel(function, arguments))),
    );
    let reductions = Vec::from_iter(plan.needed_reductions().filter_map(|(name, element)| {
        let (function, commutes) = functions.reductions.get(name)?;
        let apply = move |left: *const u8, right: *const u8, into, count| {
            call_reduction(function, element, [left.cast_mut(), right.cast_mut(), into], count);
        };
        Some((name, element, *commutes, apply))
    }));
    let kernels = kernels.iter_mut().map(|(name, kernel)| Bind::kernel(name, kernel));
    let reductions =
        reductions.iter().map(|(name, element, commutes, apply)| Bind::raw_reduction(name, *element, *commutes, apply));
    plan.run(binds.into_iter().chain(kernels).chain(reductions))
}

/// The calls that are under way, and how Python handled SIGINT before the first.
static FATAL: Mutex<(usize, Option<libc::sigaction>)> = Mutex::new((0, None));

/// While one of these lives, Ctrl-C ends the process and with it the job: no rank can leave a collective call alone.
pub struct FatalInterrupts(());

impl FatalInterrupts {
    pub fn new() -> Self {
        let (calls, before) = &mut *FATAL.lock().unwrap_or_else(PoisonError::into_inner);
        if *calls == 0 {
            // SAFETY: zeros are a valid action, namely the default one, and both pointers are to live values.
            *before = unsafe {
                let (default, mut old) = (std::mem::zeroed(), std::mem::zeroed());
                (libc::sigaction(libc::SIGINT, &default, &mut old) == 0).then_some(old)
            };
        }
        *calls += 1;
        Self(())
    }
}

impl Drop for FatalInterrupts {
    fn drop(&mut self) {
        let (calls, before) = &mut *FATAL.lock().unwrap_or_else(PoisonError::into_inner);
        *calls -= 1;
        if let (0, Some(before)) = (*calls, before) {
            // SAFETY: this is the action that was in force.
            unsafe { libc::sigaction(libc::SIGINT, before, std::ptr::null_mut()) };
        }
    }
}
