//! What stands for `streams.rs` in a build without CUDA: types that have no values.

use goalc_base::Result;

use super::executable::{Program, Task};
use super::run::{Loans, Progress};
use crate::memory::Span;

pub enum Gpu {}
pub enum Streams {}

impl Streams {
    pub fn new(gpu: &Gpu, _: &Program) -> Result<Box<Self>> {
        match *gpu {}
    }

    pub fn spans(&self, _: &Program) -> [Span; 2] {
        match *self {}
    }

    pub fn begin(&mut self) -> Result<()> {
        match *self {}
    }

    pub fn queue(&self, _: &Loans, _: &Task) -> Result<usize> {
        match *self {}
    }

    pub fn follow_kernel(&mut self, _: u32) -> Result<()> {
        match *self {}
    }

    pub fn advance(&mut self, _: &Program, _: &mut Progress, _: &Loans) -> Result<bool> {
        match *self {}
    }

    pub fn drain(&self) {
        match *self {}
    }
}
