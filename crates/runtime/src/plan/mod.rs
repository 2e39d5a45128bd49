//! Compiled schedules, and the ways to run them.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use goalc_base::{Error, Result};
use goalc_schedule::ir::{Buffer, Expected, Schedule};
use goalc_schedule::{check, passes};
use smallvec::SmallVec;

use crate::communicator::Communicator;
use crate::execute::bind::Bind;
use crate::execute::executable::Program;
use crate::execute::run::Run;
use crate::execute::scheduler::Engine;
use crate::execute::streams::Gpu;
use crate::execute::wait::{STARTED, advance_others};
use crate::load::lower::{Hints, lower};

/// One rank's share of a schedule, ready to run any number of times, even several at once. Clones are cheap.
#[derive(Clone)]
pub struct Plan(pub(super) Rc<Inner>);

pub(super) struct Inner {
    pub communicator: Communicator,
    pub program: Arc<Program>,
    pub knowledge: Rc<Knowledge>,
    pub gpu: Option<Gpu>,
    #[expect(clippy::vec_box, reason = "runs move to the engine and back, which must cost no more than a pointer")]
    idle: RefCell<Vec<Box<Run>>>,
}

/// What loading found out.
#[derive(Default)]
pub(super) struct Knowledge {
    pub checked: check::Report,
    /// What this rank must end up with, if the schedule makes a claim.
    pub expected: Option<Vec<Expected>>,
    pub buffers_signals: bool,
    /// Only rank 0 has these, and only for a schedule that it saw whole.
    pub whole: Option<Schedule>,
    pub optimized: Option<passes::Report>,
}

impl Plan {
    pub(super) fn new(
        communicator: &Communicator,
        part: Schedule,
        hints: &Hints,
        knowledge: Knowledge,
    ) -> Result<Self> {
        Self::placed(communicator, part, hints, Rc::new(knowledge), None)
    }

    pub(super) fn placed(
        communicator: &Communicator,
        part: Schedule,
        hints: &Hints,
        knowledge: Rc<Knowledge>,
        gpu: Option<Gpu>,
    ) -> Result<Self> {
        let program = Arc::new(lower(part, hints)?);
        communicator.engine().prepare(&program)?;
        let idle = RefCell::new(vec![Run::new(&program, gpu.as_ref())?]);
        Ok(Self(Rc::new(Inner { communicator: communicator.clone(), program, knowledge, gpu, idle })))
    }

    /// Runs it to the end. Every `in`, `out` and `inout` buffer that has elements here must be bound.
    #[inline]
    pub fn run<'a>(&self, binds: impl IntoIterator<Item = Bind<'a>>) -> Result<()> {
        let run = self.bound(binds)?;
        self.execute(run).map(|run| self.put_away(run))
    }

    /// The buffers, in the order of their declaration.
    pub fn buffers(&self) -> &[Buffer] {
        self.0.program.part.buffers()
    }

    /// How many elements this rank has in the named buffer.
    pub fn length(&self, buffer: &str) -> Option<usize> {
        self.0.program.part.length(buffer, self.0.communicator.rank()).map(|length| length as usize)
    }

    /// What was proved. For a schedule too large to be seen whole, it also says what was not.
    pub fn checked(&self) -> &check::Report {
        &self.0.knowledge.checked
    }

    /// On rank 0, what the optimiser did, if it saw the schedule whole.
    pub fn optimized(&self) -> Option<&passes::Report> {
        self.0.knowledge.optimized.as_ref()
    }

    /// On rank 0, the schedule as it runs, if it was seen whole.
    pub fn schedule(&self) -> Option<&Schedule> {
        self.0.knowledge.whole.as_ref()
    }

    /// Roughly the bytes that keeping it takes.
    pub(crate) fn footprint(&self) -> u64 {
        self.0.program.own_bytes + 512 * (4 + self.0.program.part.num_operations())
    }

    #[inline]
    pub(super) fn bound<'a>(&self, binds: impl IntoIterator<Item = Bind<'a>>) -> Result<Box<Run>> {
        let Inner { communicator, program, knowledge, gpu, idle } = &*self.0;
        let keeps_order = program.part.claim.is_none() || knowledge.checked.rank_order != Some(false);
        let spare = idle.borrow_mut().pop();
        let run = spare.map_or_else(|| Run::new(program, gpu.as_ref()), Ok);
        run.and_then(|mut run| run.loans.accept(program, keeps_order, binds).map(|()| run))
            .map_err(|error| communicator.abort(error))
    }

    #[inline]
    fn put_away(&self, run: Option<Box<Run>>) {
        if let Some(run) = run {
            self.0.idle.borrow_mut().push(run);
        }
    }

    pub(super) fn execute(&self, run: Box<Run>) -> Result<Option<Box<Run>>> {
        let engine = &mut *self.0.communicator.engine();
        let number = engine.begin(run)?;
        complete(engine, number)
    }
}

#[inline]
fn complete(engine: &mut Engine, number: u32) -> Result<Option<Box<Run>>> {
    engine.wait(|engine| Ok(engine.has_finished(number)))?;
    Ok(engine.end(number))
}

/// Lends buffers to runs that proceed while `body` does. It returns only when they have all finished.
///
/// ```compile_fail,E0506
/// # use goalc::runtime::{Bind, Plan, scope};
/// # fn misuse(plan: &Plan) -> goalc::Result<()> {
/// let mut data = [0.0; 4];
/// scope(|scope| {
///     let request = scope.start(plan, [Bind::output("data", &mut data)])?;
///     data[0] = 1.0; // The run has it.
///     request.wait()
/// })
/// # }
/// ```
pub fn scope<'env, T>(body: impl FnOnce(&Scope<'env>) -> Result<T>) -> Result<T> {
    let scope = Scope { started: RefCell::default(), loans: PhantomData };
    let result = body(&scope).inspect_err(|error| scope.abandon(error))?;
    let count = scope.started.borrow().len();
    (0..count).try_for_each(|position| scope.wait(position)).inspect_err(|error| scope.abandon(error))?;
    Ok(result)
}

/// A run's plan, and its number in that plan's engine.
type Started = (Plan, u32);

/// The runs started in one call of [`scope`].
pub struct Scope<'env> {
    started: RefCell<SmallVec<[Option<Started>; 8]>>,
    /// Invariant, so that loans cannot be shortened to end inside the scope.
    loans: PhantomData<&'env mut &'env ()>,
}

/// A started run. Dropping this does not stop it.
pub struct Request<'scope, 'env> {
    scope: &'scope Scope<'env>,
    position: usize,
}

impl Scope<'static> {
    /// A scope for loans that never end. Each of its runs must be waited for, on this thread.
    #[doc(hidden)]
    pub fn unbounded() -> Self {
        Self { started: RefCell::default(), loans: PhantomData }
    }
}

impl<'env> Scope<'env> {
    /// Starts a run, and returns once its first messages are on their way.
    pub fn start(&self, plan: &Plan, binds: impl IntoIterator<Item = Bind<'env>>) -> Result<Request<'_, 'env>> {
        let (run, communicator) = (plan.bound(binds)?, &plan.0.communicator);
        let number = communicator.engine().begin(run)?;
        STARTED.with_borrow_mut(|started| started.push(communicator.handle().clone()));
        self.started.borrow_mut().push(Some((plan.clone(), number)));
        communicator.engine().launch()?;
        communicator.wake_progress();
        Ok(Request { scope: self, position: self.started.borrow().len() - 1 })
    }

    /// Takes a run off the lists.
    fn take(&self, position: usize) -> Option<Started> {
        let (plan, number) = self.started.borrow_mut()[position].take()?;
        STARTED.with_borrow_mut(|started| {
            let listed = started.iter().position(|engine| engine.is(plan.0.communicator.handle()));
            listed.map(|listed| started.swap_remove(listed))
        });
        Some((plan, number))
    }

    fn wait(&self, position: usize) -> Result<()> {
        let Some((plan, number)) = self.take(position) else { return Ok(()) };
        let run = complete(&mut plan.0.communicator.engine(), number)?;
        plan.put_away(run);
        Ok(())
    }

    /// The loans are about to end, and runs that other ranks count on cannot be taken back, so their job must end.
    fn abandon(&self, error: &Error) {
        let count = self.started.borrow().len();
        (0..count)
            .filter_map(|position| self.take(position))
            .for_each(|(plan, _)| drop(plan.0.communicator.abort(error.clone())));
    }
}

/// A scope exists only inside [`scope`], so this is certain to run.
impl Drop for Scope<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abandon(&Error::failed("the host panicked while a schedule was running"));
        }
    }
}

impl Request<'_, '_> {
    /// Advances every started run as far as it goes without waiting, and says whether this one has finished.
    pub fn test(&self) -> Result<bool> {
        let Some((plan, number)) = self.scope.started.borrow()[self.position].clone() else { return Ok(true) };
        let mut engine = plan.0.communicator.engine();
        engine.advance()?;
        advance_others();
        Ok(engine.has_finished(number))
    }

    /// Advances every started run until this one has finished.
    pub fn wait(self) -> Result<()> {
        self.scope.wait(self.position)
    }
}
