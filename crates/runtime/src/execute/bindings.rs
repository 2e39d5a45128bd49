//! The buffers, kernels and reductions of one run, checked against what its executable needs.
#![allow(unsafe_code)]

use std::sync::Arc;

use goalc_base::{Error, Result};
use goalc_schedule::ir::ElementType;

use super::bind::{Bind, Binding, Kernel, Reduction};
use super::executable::{BoundBuffer, Executable, Location, Operator, Task};
use super::kernels;
use crate::memory::{Pattern, Span, Strided};

pub struct Bindings {
    /// Indexed by [`Location::buffer`].
    buffers: Vec<Span>,
    /// As in the executable.
    patterns: Arc<[Pattern]>,
    chunks: [Location; 2],
    /// For each of the executable's `bound_buffers`.
    is_bound: Vec<bool>,
    kernels: Vec<Option<Kernel>>,
    reductions: Vec<Option<Reduction>>,
}

impl Bindings {
    /// Has only the run's own memory so far.
    pub fn new(executable: &Executable, host_scratch: Span, gpu_scratch: Span) -> Self {
        let unbound = executable.bound_buffers.iter().map(|_| Span::EMPTY);
        Self {
            buffers: [host_scratch].into_iter().chain(unbound).chain([gpu_scratch]).collect(),
            patterns: executable.patterns.clone(),
            chunks: executable.chunks,
            is_bound: vec![false; executable.bound_buffers.len()],
            kernels: vec![None; executable.kernels.len()],
            reductions: vec![None; executable.reductions.len()],
        }
    }

    /// Replaces what the last run had. Kernels and reductions that this rank does not use may be among `binds`.
    #[inline]
    pub fn bind_all<'a>(
        &mut self,
        executable: &Executable,
        keeps_rank_order: bool,
        binds: impl IntoIterator<Item = Bind<'a>>,
    ) -> Result<()> {
        for (is_bound, buffer) in self.is_bound.iter_mut().zip(&executable.bound_buffers) {
            *is_bound = buffer.bytes == 0;
        }
        self.kernels.fill(None);
        if let Some(gemm) = executable.built_in_gemm {
            self.kernels[gemm as usize] = kernels::GEMM;
        }
        self.reductions.fill(None);
        let mut next_buffer = 0;
        binds
            .into_iter()
            .try_for_each(|bind| self.bind(executable, keeps_rank_order, bind, &mut next_buffer))
            .map_err(Error::usage)?;
        match self.first_unbound(executable) {
            None => Ok(()),
            Some((kind, name)) => {
                let error =
                    Error::rejected(format!("the schedule needs the {kind} `{name}`, which the host has not bound"));
                Err(kernels::explain_unbound(error, executable, name))
            }
        }
    }

    /// The same for an executable that needs only these buffers, in their order, and is known to suit their types.
    #[inline(always)]
    pub fn bind_buffers<const N: usize>(&mut self, spans: [Span; N]) {
        self.buffers[Location::FIRST_BOUND as usize..][..N].copy_from_slice(&spans);
    }

    #[inline]
    fn bind(
        &mut self,
        executable: &Executable,
        keeps_rank_order: bool,
        Bind { name, value, .. }: Bind<'_>,
        next_buffer: &mut usize,
    ) -> Result<(), String> {
        match value {
            Binding::Buffer { data, element, is_mutable, is_on_gpu } => {
                let index = find_buffer(&executable.bound_buffers, name, *next_buffer)?;
                check_buffer(&executable.bound_buffers[index], name, element, data.len(), is_mutable)?;
                if is_on_gpu != executable.is_on_gpu {
                    let [given, wanted] = if is_on_gpu { ["a GPU", "the host"] } else { ["the host", "a GPU"] };
                    return Err(format!(
                        "`{name}` is bound to memory of {given}, but the plan is for that of {wanted}"
                    ));
                }
                self.buffers[Location::FIRST_BOUND as usize + index] = data;
                self.is_bound[index] = true;
                *next_buffer = index + 1;
            }
            Binding::Kernel(kernel) => {
                if let Some(index) = executable.kernels.iter().position(|known| known == name) {
                    self.kernels[index] = Some(kernel);
                }
            }
            Binding::Reduction { reduction, element, commutes } => {
                if !commutes && !keeps_rank_order {
                    return Err(format!(
                        "`{name}` does not commute, and the schedule is not proved to keep rank order"
                    ));
                }
                if let Some(index) =
                    executable.reductions.iter().position(|known| known.0 == name && known.1 == element)
                {
                    self.reductions[index] = Some(reduction);
                }
            }
        }
        Ok(())
    }

    /// The kind and the name of something that is still needed.
    #[inline]
    fn first_unbound<'e>(&self, executable: &'e Executable) -> Option<(&'static str, &'e str)> {
        if let Some(index) = self.is_bound.iter().position(|is_bound| !is_bound) {
            return Some(("buffer", &executable.bound_buffers[index].name));
        }
        if let Some(index) = self.kernels.iter().position(Option::is_none) {
            return Some(("kernel", &executable.kernels[index]));
        }
        let index = self.reductions.iter().position(Option::is_none)?;
        Some(("reduction", &executable.reductions[index].0))
    }

    #[inline]
    pub fn span(&self, location: Location, bytes: usize) -> Span {
        self.buffers[location.buffer as usize].slice(location.offset, bytes)
    }

    /// The region at a location, if it is not contiguous.
    #[inline]
    pub fn strided(&self, location: Location) -> Option<Strided> {
        let pattern = &self.patterns[location.pattern?.get() as usize - 1];
        // SAFETY: the run holds the pattern, and nothing of a run is used once it has ended. A checked schedule never
        // uses the region's elements in two ways at once.
        Some(unsafe { Strided::new(pattern, self.span(location, pattern.reach)) })
    }

    /// The bytes of a task with strided regions that are best done at a time.
    pub fn chunk_bytes(&self, task: &Task) -> usize {
        let regions = [task.left, task.right, task.into].into_iter().filter_map(|location| self.strided(location));
        regions.map(|strided| strided.pattern().chunk_bytes()).max().unwrap_or(0)
    }

    #[inline]
    pub fn kernel(&self, number: u32) -> Kernel {
        self.kernels[number as usize].expect("a run starts with everything bound")
    }

    /// Does `bytes` of a task on the processor, after the first `skipped`.
    #[inline]
    pub fn perform(&self, task: &Task, skipped: usize, bytes: usize) {
        if task.is_strided() {
            return self.perform_strided(task, skipped, bytes);
        }
        let span = |location: Location| self.span(Location { offset: location.offset + skipped, ..location }, bytes);
        self.apply(task.operator, span(task.left), span(task.right), span(task.into));
    }

    /// Packs the strided operands a chunk at a time, and unpacks each chunk of a strided result.
    #[inline(never)]
    fn perform_strided(&self, task: &Task, skipped: usize, bytes: usize) {
        let in_place = |location: Location, skipped, bytes| self.span(location, task.bytes).slice(skipped, bytes);
        let is_copy = matches!(task.operator, Operator::Copy);
        let [left, right, into] = [task.left, task.right, task.into].map(|location| self.strided(location));
        match (left, into) {
            (Some(from), None) if is_copy => return from.pack(skipped, in_place(task.into, skipped, bytes)),
            (None, Some(to)) if is_copy => return to.unpack(skipped, in_place(task.left, skipped, bytes)),
            _ => {}
        }
        let (chunk_bytes, end) = (self.chunk_bytes(task), skipped + bytes);
        for start in (skipped..end).step_by(chunk_bytes) {
            let len = chunk_bytes.min(end - start);
            let [first, second] = self.chunks.map(|chunk| self.span(chunk, len));
            let operand = |strided: Option<Strided>, location, chunk| match strided {
                Some(strided) => {
                    strided.pack(start, chunk);
                    chunk
                }
                None => in_place(location, start, len),
            };
            let left = operand(left, task.left, first);
            let result = if into.is_some() { first } else { in_place(task.into, start, len) };
            if !is_copy {
                self.apply(task.operator, left, operand(right, task.right, second), result);
            }
            into.inspect(|into| into.unpack(start, result));
        }
    }

    #[inline(always)]
    fn apply(&self, operator: Operator, left: Span, right: Span, into: Span) {
        match operator {
            Operator::Copy => into.copy_from(left),
            Operator::BuiltIn(reduction) => reduction.apply(left, right, into),
            #[cfg(feature = "cuda")]
            Operator::Gpu(..) => unreachable!("a GPU's tasks are queued on its streams"),
            Operator::Host(number) => {
                let reduction = self.reductions[number as usize].expect("a run starts with everything bound");
                reduction.apply(left, right, into);
            }
        }
    }
}

/// Buffers mostly come in the order of their declaration, so the next is tried first. An empty name stands for it.
#[inline]
fn find_buffer(buffers: &[BoundBuffer], name: &str, next: usize) -> Result<usize, String> {
    if buffers.get(next).is_some_and(|buffer| name.is_empty() || buffer.name == name) {
        return Ok(next);
    }
    let found = buffers.iter().position(|buffer| buffer.name == name);
    found.ok_or_else(|| format!("the schedule has no `in`, `out` or `inout` buffer `{name}`"))
}

#[inline]
fn check_buffer(
    buffer: &BoundBuffer,
    name: &str,
    element: ElementType,
    bytes: usize,
    is_mutable: bool,
) -> Result<(), String> {
    if buffer.element != element || buffer.bytes != bytes {
        let needed = buffer.bytes / buffer.element.size();
        let given = bytes / element.size();
        Err(format!("`{name}` is {}[{needed}], but {element}[{given}] is bound to it", buffer.element))
    } else if buffer.is_written && !is_mutable {
        Err(format!("`{name}` is written, so it must be bound as an output"))
    } else {
        Ok(())
    }
}
