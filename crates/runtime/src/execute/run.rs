//! The state of one execution of a program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use goalc_base::{Error, Result};
use goalc_schedule::model;

use super::bind::{Bind, Kernel, Loan, Reduction};
use super::executable::{Class, Operator, Place, Program, Task};
use super::ready_set::Ready;
use super::streams::{Gpu, Streams};
use crate::memory::{Arena, Span};

/// In place of a count of unmet dependencies: the step has finished.
const FINISHED: u32 = u32::MAX;
/// In place of a count: a receive is doing this step's work, so it must never become ready.
const ABSORBED: u32 = u32::MAX / 2;

/// Everything that an execution changes. It is made once and used again, so that later runs allocate nothing.
pub struct Run {
    pub program: Arc<Program>,
    pub progress: Progress,
    pub loans: Loans,
    /// The id of each lane's first message.
    pub first_ids: Vec<u32>,
    /// The engine's count of ids when this run took its own.
    pub ids_before: u64,
    pub deadline: Option<Instant>,
    /// Bytes or nanoseconds done of each step that runs in slices.
    pub done: Vec<u64>,
    pub streams: Option<Box<Streams>>,
    _memory: Arena,
}

/// Which steps wait, are ready and have finished.
pub struct Progress {
    unmet: Vec<u32>,
    pub ready: [Ready; 5],
    pub unfinished: u32,
    pub trace: Option<Box<(Instant, Vec<model::Span>)>>,
}

pub struct Loans {
    pub buffers: Vec<Span>,
    pub kernels: Vec<Option<Kernel>>,
    reductions: Vec<Option<Reduction>>,
    is_bound: Vec<bool>,
}

impl Run {
    pub fn new(program: &Arc<Program>, gpu: Option<&Gpu>) -> Result<Box<Self>> {
        let memory = Arena::new(if program.is_on_gpu { 0 } else { program.own_bytes }, "scratch")?;
        let steps = program.steps.len();
        let mut buffers = vec![Span::EMPTY; 2 + program.slots.len()];
        let streams = gpu.map(|gpu| Streams::new(gpu, program)).transpose()?;
        [buffers[0], buffers[1 + program.slots.len()]] =
            streams.as_ref().map_or([memory.span(), Span::EMPTY], |streams| streams.spans(program));
        Ok(Box::new(Self {
            program: program.clone(),
            progress: Progress {
                unmet: vec![0; steps],
                ready: std::array::from_fn(|_| Ready::new(steps)),
                unfinished: 0,
                trace: None,
            },
            loans: Loans {
                buffers,
                kernels: vec![None; program.kernels.len()],
                reductions: vec![None; program.reductions.len()],
                is_bound: vec![false; program.slots.len()],
            },
            first_ids: vec![0; program.lanes.len()],
            ids_before: 0,
            deadline: None,
            done: vec![0; steps],
            streams,
            _memory: memory,
        }))
    }
}

impl Progress {
    #[inline]
    pub fn reset(&mut self, program: &Program) {
        self.unmet.copy_from_slice(&program.unmet);
        self.unfinished = program.steps.len() as u32;
        program.sources.iter().for_each(|&(step, class)| self.ready[class as usize].insert(step));
    }

    #[inline]
    pub fn has_messages(&self) -> bool {
        !(self.ready[Class::Send as usize].is_empty() && self.ready[Class::Receive as usize].is_empty())
    }

    #[inline(always)]
    fn release(&mut self, successors: &[(u32, Class)]) {
        for &(step, class) in successors {
            let unmet = &mut self.unmet[step as usize];
            *unmet -= 1;
            if *unmet == 0 {
                self.ready[class as usize].insert(step);
            }
        }
    }

    #[inline(always)]
    pub fn start(&mut self, program: &Program, step: u32) {
        let [first, middle, _] = program.steps[step as usize].successors;
        self.release(&program.successors[first as usize..middle as usize]);
        if self.trace.is_some() {
            self.stamp(step, |span| &mut span.start);
        }
    }

    #[inline(always)]
    pub fn finish(&mut self, program: &Program, step: u32) {
        let [_, middle, last] = program.steps[step as usize].successors;
        self.release(&program.successors[middle as usize..last as usize]);
        self.unmet[step as usize] = FINISHED;
        self.unfinished -= 1;
        if self.trace.is_some() {
            self.stamp(step, |span| &mut span.finish);
        }
    }

    #[cold]
    fn stamp(&mut self, step: u32, moment: fn(&mut model::Span) -> &mut f64) {
        if let Some((origin, spans)) = self.trace.as_deref_mut() {
            *moment(&mut spans[step as usize]) = origin.elapsed().as_nanos() as f64;
        }
    }

    /// Lets a receive do the work of a step that waits for nothing else.
    #[inline]
    pub fn absorb(&mut self, step: u32) -> bool {
        let unmet = &mut self.unmet[step as usize];
        let is_free = *unmet == 1;
        if is_free {
            *unmet = ABSORBED;
        }
        is_free
    }

    #[inline]
    pub fn is_absorbed(&self, step: u32) -> bool {
        (ABSORBED - 1..=ABSORBED).contains(&self.unmet[step as usize])
    }

    /// The steps that have started or could, and have not finished.
    pub fn under_way(&self) -> impl Iterator<Item = usize> {
        (0..self.unmet.len()).filter(|&step| self.unmet[step] == 0)
    }
}

impl Loans {
    /// Takes the loans out of `binds`. Kernels and reductions that this rank does not use may be among them.
    #[inline]
    pub fn accept<'a>(
        &mut self,
        program: &Program,
        keeps_order: bool,
        binds: impl IntoIterator<Item = Bind<'a>>,
    ) -> Result<()> {
        self.is_bound.iter_mut().zip(&program.slots).for_each(|(is_bound, slot)| *is_bound = slot.bytes == 0);
        self.kernels.fill(None);
        self.reductions.fill(None);
        let mut position = 0;
        binds
            .into_iter()
            .try_for_each(|bind| self.accept_one(program, keeps_order, bind, &mut position))
            .map_err(Error::usage)?;
        let unbound =
            (self.is_bound.iter().position(|is_bound| !is_bound).map(|at| ("buffer", &program.slots[at].name)))
                .or_else(|| self.kernels.iter().position(Option::is_none).map(|at| ("kernel", &program.kernels[at])))
                .or_else(|| {
                    self.reductions.iter().position(Option::is_none).map(|at| ("reduction", &program.reductions[at].0))
                });
        unbound.map_or(Ok(()), |(kind, name)| {
            Err(Error::rejected(format!("the schedule needs the {kind} `{name}`, which the host has not bound")))
        })
    }

    /// Buffers mostly come in the order of their declaration, and one without a name is taken to be the next.
    #[inline]
    fn accept_one(
        &mut self,
        program: &Program,
        keeps_order: bool,
        bind: Bind<'_>,
        position: &mut usize,
    ) -> Result<(), String> {
        let name = bind.name;
        match bind.loan {
            Loan::Buffer { data, element, is_mutable, is_on_gpu } => {
                let slots = &program.slots;
                let at = (slots.get(*position).filter(|slot| name.is_empty() || slot.name == name).map(|_| *position))
                    .or_else(|| slots.iter().position(|slot| slot.name == name))
                    .ok_or_else(|| format!("the schedule has no `in`, `out` or `inout` buffer `{name}`"))?;
                let slot = &slots[at];
                if (slot.element, slot.bytes) != (element, data.len()) {
                    let (needed, given) = (slot.bytes / slot.element.size(), data.len() / element.size());
                    return Err(format!(
                        "`{name}` is {}[{needed}], but {element}[{given}] is bound to it",
                        slot.element
                    ));
                } else if slot.is_written && !is_mutable {
                    return Err(format!("`{name}` is written, so it must be bound as an output"));
                } else if is_on_gpu != program.is_on_gpu {
                    let [given, wanted] = if is_on_gpu { ["a GPU", "the host"] } else { ["the host", "a GPU"] };
                    return Err(format!(
                        "`{name}` is bound to memory of {given}, but the plan is for that of {wanted}"
                    ));
                }
                (self.buffers[at + 1], self.is_bound[at], *position) = (data, true, at + 1);
            }
            Loan::Kernel(kernel) => {
                program
                    .kernels
                    .iter()
                    .position(|known| known == name)
                    .into_iter()
                    .for_each(|at| self.kernels[at] = Some(kernel));
            }
            Loan::Reduction { reduction, element, commutes } => {
                if !commutes && !keeps_order {
                    return Err(format!(
                        "`{name}` does not commute, and the schedule is not proved to keep rank order"
                    ));
                }
                let at = program.reductions.iter().position(|known| known.0 == name && known.1 == element);
                at.into_iter().for_each(|at| self.reductions[at] = Some(reduction));
            }
        }
        Ok(())
    }

    #[inline]
    pub fn span(&self, place: Place, bytes: usize) -> Span {
        self.buffers[place.buffer as usize].slice(place.offset, bytes)
    }

    /// Does `bytes` of a task, from `skipped` on.
    #[inline]
    pub fn perform(&self, task: &Task, skipped: usize, bytes: usize) -> Result<()> {
        let span = |place: Place| self.span(Place { offset: place.offset + skipped, ..place }, bytes);
        match task.operator {
            Operator::Copy => span(task.into).copy_from(span(task.left)),
            Operator::BuiltIn(fold) => fold.apply(span(task.left), span(task.right), span(task.into)),
            #[cfg(feature = "cuda")]
            Operator::Device(..) => unreachable!("a GPU's tasks are queued"),
            Operator::Host(number) => {
                let reduction = self.reductions[number as usize].expect("a run starts with all its loans");
                return guarded(|| {
                    reduction.apply(span(task.left), span(task.right), span(task.into));
                    Ok(())
                });
            }
        }
        Ok(())
    }
}

/// Runs the host's code. A panic must not unwind through messages in flight, so it becomes an error.
#[inline]
pub fn guarded<T>(host: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(host)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        Err(Error::failed(format!("the host's code panicked: {}", text.unwrap_or("with no message"))))
    })
}
