//! What stands for `streams.rs` in a build without CUDA: types that have no values.

use goalc_base::Result;

use super::bindings::Bindings;
use super::executable::{Executable, Task};
use super::step_states::StepStates;
use crate::memory::Span;

pub enum Gpu {}
pub enum Streams {}

impl Streams {
    pub fn new(gpu: &Gpu, _: &Executable) -> Result<Box<Self>> {
        match *gpu {}
    }

    pub fn gpu(&self) -> Gpu {
        match *self {}
    }

    pub fn scratch(&self, _: &Executable) -> [Span; 2] {
        match *self {}
    }

    pub fn begin(&mut self) -> Result<()> {
        match *self {}
    }

    pub fn queue(&self, _: &Bindings, _: &Task) -> Result<usize> {
        match *self {}
    }

    pub fn follow_kernel(&mut self, _: u32) -> Result<()> {
        match *self {}
    }

    pub fn advance(&mut self, _: &Executable, _: &mut StepStates, _: &Bindings) -> Result<bool> {
        match *self {}
    }

    pub fn drain(&self) {
        match *self {}
    }
}
