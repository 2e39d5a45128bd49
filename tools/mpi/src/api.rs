//! The functions of `include/goalc.h`, by which C programs load and run schedules of their own.
//!
//! The header says what each requires of its caller. They share no state with the collectives that are taken over.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use goalc::lang::{Instance, Parameter, Template};
use goalc::passes::Pass;
use goalc::runtime::{Arguments, Bind, Communicator, Plan, RawArgument, Request, Scope};
use goalc::schedule::{ElementType, Role};
use goalc::{Error, ErrorKind, Result};
use mpi::ffi::{MPI_Comm, PMPI_Comm_test_inter, RSMPI_COMM_NULL};

use crate::settings;
use crate::stack::on_large_stack;

// The statuses of the header.
const GOALC_OK: c_int = 0;
const GOALC_REJECTED: c_int = 1;
const GOALC_FAILED: c_int = 2;
const GOALC_USAGE: c_int = 3;
const GOALC_UNREADABLE: c_int = 4;

#[repr(C)]
struct Argument {
    data: *mut u8,
    value: i64,
}

#[repr(C)]
struct Array {
    data: *const u8,
    element: [u8; 8],
    axes: usize,
    shape: *const usize,
    strides: *const usize,
}

impl Array {
    /// It points into the argument.
    fn of(argument: &RawArgument<'_>) -> Self {
        let (data, element, shape, strides): (*const u8, _, &[usize], &[usize]) = match argument {
            RawArgument::Region { start, element, shape, strides, .. } => (*start, *element, shape, strides),
            RawArgument::Integer(value) => (ptr::from_ref(value).cast(), ElementType::I64, &[], &[]),
            RawArgument::Real(value) => (ptr::from_ref(value).cast(), ElementType::F64, &[], &[]),
        };
        let element = std::array::from_fn(|at| element.name().as_bytes().get(at).copied().unwrap_or(0));
        Self { data, element, axes: shape.len(), shape: shape.as_ptr(), strides: strides.as_ptr() }
    }
}

type Kernel<A> = unsafe extern "C" fn(*mut c_void, *const A, usize) -> c_int;
type Reduction = unsafe extern "C" fn(*mut c_void, *const u8, *const u8, *mut u8, usize);

/// The caller's pointer, which goalc only hands back.
struct State(*mut c_void);

// SAFETY: there is no progress thread, so callbacks run on the thread that calls in.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

impl State {
    fn get(&self) -> *mut c_void {
        self.0
    }
}

/// Makes a binding for each run. It owns whatever that borrows.
type Binder = Box<dyn for<'a> FnMut(&'a str) -> Bind<'a>>;

struct BoundPlan {
    /// These two borrow from the binders, and the first from the second.
    started: Option<(Request<'static, 'static>, *mut Scope<'static>)>,
    binders: BTreeMap<String, Binder>,
    plan: Plan,
}

thread_local! {
    static MESSAGE: RefCell<CString> = RefCell::default();
}

fn usage(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Usage, message)
}

fn status(body: impl FnOnce() -> Result<()>) -> c_int {
    let Err(error) = body() else { return GOALC_OK };
    MESSAGE.set(CString::new(error.to_string().replace('\0', " ")).unwrap_or_default());
    match error.kind() {
        ErrorKind::Rejected => GOALC_REJECTED,
        ErrorKind::Usage => GOALC_USAGE,
        ErrorKind::Unreadable => GOALC_UNREADABLE,
        _ => GOALC_FAILED,
    }
}

fn given<T>(argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| usage("an argument is NULL"))
}

/// # Safety
/// The pointer must be null, or a C string.
unsafe fn text(pointer: *const c_char) -> Result<String> {
    // SAFETY: the caller promises it.
    given((!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()))
}

#[unsafe(no_mangle)]
extern "C" fn goalc_error() -> *const c_char {
    MESSAGE.with_borrow(|message| message.as_ptr())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_comm_create(ranks: MPI_Comm, comm: Option<&mut *mut Communicator>) -> c_int {
    // SAFETY: all ranks of a live communicator are calling.
    status(|| unsafe {
        let (comm, mut is_inter) = (given(comm)?, 0);
        if ranks == RSMPI_COMM_NULL || PMPI_Comm_test_inter(ranks, &mut is_inter) != 0 || is_inter != 0 {
            return Err(usage("schedules run on intracommunicators only"));
        }
        let join = || Communicator::from_mpi_handle((&raw const ranks).cast(), &settings::options()?);
        *comm = Box::into_raw(Box::new(on_large_stack(join)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn goalc_comm_free(_: Option<Box<Communicator>>) {}

/// # Safety
/// `definitions` must be null, or C strings followed by null.
unsafe fn instance(definitions: *const *const c_char) -> Result<Instance> {
    // SAFETY: the caller promises it, and nothing after the null is read.
    let entries = (0..).map_while(|position| unsafe {
        (!definitions.is_null() && !(*definitions.add(position)).is_null()).then(|| text(*definitions.add(position)))
    });
    entries.into_iter().try_fold(Instance::new(), |instance, entry| {
        let entry = entry?;
        let (name, value) = entry.split_once('=').ok_or_else(|| usage(format!("`{entry}` is not NAME=VALUE")))?;
        Ok(instance.define(name.trim(), value.parse::<Parameter>()?))
    })
}

/// Loads the template that `read` gives, with the definitions.
///
/// # Safety
/// As for [`instance`].
unsafe fn load(
    comm: Option<&Communicator>,
    read: impl FnOnce() -> Result<Template>,
    definitions: *const *const c_char,
    plan: Option<&mut *mut BoundPlan>,
) -> c_int {
    // SAFETY: the caller promises it.
    let arguments = || Ok((read()?, unsafe { instance(definitions) }?, given(plan)?));
    status(|| {
        on_large_stack(|| {
            let comm = given(comm)?;
            let (template, instance, result) = comm.agree(arguments())?;
            let plan = comm.load(&template, &instance, Pass::ALL)?;
            *result = Box::into_raw(Box::new(BoundPlan { started: None, binders: BTreeMap::new(), plan }));
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_plan_load(
    comm: Option<&Communicator>,
    name: *const c_char,
    definitions: *const *const c_char,
    plan: Option<&mut *mut BoundPlan>,
) -> c_int {
    // SAFETY: the header asks for a string and a list of them.
    unsafe { load(comm, || Template::open(text(name)?), definitions, plan) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_plan_parse(
    comm: Option<&Communicator>,
    goal: *const c_char,
    definitions: *const *const c_char,
    plan: Option<&mut *mut BoundPlan>,
) -> c_int {
    // SAFETY: the header asks for a string and a list of them.
    unsafe { load(comm, || Template::parse("text", text(goal)?), definitions, plan) }
}

#[unsafe(no_mangle)]
extern "C" fn goalc_plan_free(mut plan: Option<Box<BoundPlan>>) {
    if plan.is_some() {
        goalc_wait(plan.as_deref_mut());
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_length(plan: Option<&BoundPlan>, buffer: *const c_char) -> i64 {
    // SAFETY: the header asks for a string.
    let length = plan.zip(unsafe { text(buffer) }.ok()).and_then(|(plan, buffer)| plan.plan.length(&buffer));
    length.map_or(-1, |length| length as i64)
}

impl BoundPlan {
    fn idle(plan: Option<&mut Self>) -> Result<&mut Self> {
        Some(given(plan)?).filter(|plan| plan.started.is_none()).ok_or_else(|| usage("the plan has a started run"))
    }

    fn add_binder(&mut self, name: String, binder: impl for<'a> FnMut(&'a str) -> Bind<'a> + 'static) {
        self.binders.insert(name, Box::new(binder));
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_bind(
    plan: Option<&mut BoundPlan>,
    name: *const c_char,
    data: *const u8,
    elements: usize,
) -> c_int {
    status(|| {
        // SAFETY: the header asks for a string.
        let (bound, name) = (BoundPlan::idle(plan)?, unsafe { text(name) }?);
        let buffer = bound.plan.buffers().iter().find(|buffer| buffer.name == name && buffer.role != Role::Scratch);
        let buffer =
            buffer.ok_or_else(|| usage(format!("the schedule has no `in`, `out` or `inout` buffer `{name}`")))?;
        let (element, is_written, length) =
            (buffer.element, buffer.role.is_output(), bound.plan.length(&name).unwrap_or(0));
        if elements != length || (data.is_null() && length > 0) {
            return Err(usage(format!("`{name}` needs {length} elements on this rank")));
        }
        let data = if length == 0 { ptr::dangling::<u64>().cast() } else { data };
        // SAFETY: the header asks for memory of this length, apart from the other buffers.
        bound.add_binder(name, move |name| unsafe { Bind::raw(name, data, element, length, is_written) });
        Ok(())
    })
}

/// Binds a closure that calls a kernel in C, and returns its code.
///
/// # Safety
/// `name` must be null, or a C string.
unsafe fn bind_kernel(
    plan: Option<&mut BoundPlan>,
    name: *const c_char,
    kernel: impl Fn(&mut Arguments<'_>) -> c_int + Send + 'static,
) -> Result<()> {
    let mut call = move |arguments: &mut Arguments<'_>| match kernel(arguments) {
        0 => Ok(()),
        code => Err(Error::new(ErrorKind::Failed, format!("the kernel returned {code}"))),
    };
    // SAFETY: the caller promises the string. The boxed closure is kept, and not called again, while a run has its loan.
    unsafe {
        BoundPlan::idle(plan)?.add_binder(text(name)?, move |name| Bind::kernel(name, &mut *ptr::from_mut(&mut call)))
    };
    Ok(())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_bind_kernel(
    plan: Option<&mut BoundPlan>,
    name: *const c_char,
    kernel: Option<Kernel<Argument>>,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the header asks for a string, and the kernel gets what it promises.
    status(|| unsafe {
        let (kernel, state) = (given(kernel)?, State(state));
        bind_kernel(plan, name, move |arguments| {
            let list: Vec<_> = arguments.raw().map(|(data, value)| Argument { data, value }).collect();
            kernel(state.get(), list.as_ptr(), list.len())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_bind_array_kernel(
    plan: Option<&mut BoundPlan>,
    name: *const c_char,
    kernel: Option<Kernel<Array>>,
    state: *mut c_void,
) -> c_int {
    // SAFETY: as above. `described` outlives the call.
    status(|| unsafe {
        let (kernel, state) = (given(kernel)?, State(state));
        bind_kernel(plan, name, move |arguments| {
            let described: Vec<_> = arguments.raw_arrays().collect();
            let list: Vec<_> = described.iter().map(Array::of).collect();
            kernel(state.get(), list.as_ptr(), list.len())
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn goalc_bind_reduction(
    plan: Option<&mut BoundPlan>,
    name: *const c_char,
    element: *const c_char,
    commutes: c_int,
    reduction: Option<Reduction>,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the header asks for strings, and the reduction gets what it promises. The boxed closure is kept while a
    // run has its loan.
    status(|| unsafe {
        let (reduction, state, element) = (given(reduction)?, State(state), text(element)?);
        let element =
            ElementType::from_name(&element).ok_or_else(|| usage(format!("`{element}` is not an element type")))?;
        let apply = move |left, right, into, count| reduction(state.get(), left, right, into, count);
        let bound = BoundPlan::idle(plan)?;
        bound.add_binder(text(name)?, move |name| {
            Bind::raw_reduction(name, element, commutes != 0, &*ptr::from_ref(&apply))
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn goalc_run(plan: Option<&mut BoundPlan>) -> c_int {
    status(|| {
        let BoundPlan { plan, binders, .. } = BoundPlan::idle(plan)?;
        plan.run(binders.iter_mut().map(|(name, binder)| binder(name)))
    })
}

#[unsafe(no_mangle)]
extern "C" fn goalc_start(plan: Option<&mut BoundPlan>) -> c_int {
    status(|| {
        let BoundPlan { plan, binders, started } = BoundPlan::idle(plan)?;
        let scope = Box::into_raw(Box::new(Scope::unbounded()));
        // SAFETY: until `goalc_wait` has ended the run, the scope is not freed and the binders do not change.
        let request = unsafe {
            (*scope).start(plan, binders.iter_mut().map(|(name, binder)| binder(&*ptr::from_ref(name.as_str()))))
        };
        *started = Some((request?, scope));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn goalc_test(plan: Option<&mut BoundPlan>, has_finished: Option<&mut c_int>) -> c_int {
    status(|| {
        let (bound, has_finished) = (given(plan)?, given(has_finished)?);
        *has_finished = bound.started.as_ref().map_or(Ok(true), |(request, _)| request.test())?.into();
        if *has_finished != 0 { wait(bound) } else { Ok(()) }
    })
}

fn wait(bound: &mut BoundPlan) -> Result<()> {
    let Some((request, scope)) = bound.started.take() else { return Ok(()) };
    request.wait()?;
    // SAFETY: `goalc_start` boxed it, and its one request is gone.
    drop(unsafe { Box::from_raw(scope) });
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn goalc_wait(plan: Option<&mut BoundPlan>) -> c_int {
    status(|| wait(given(plan)?))
}
