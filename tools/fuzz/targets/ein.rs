//! Tensor programs and einsum subscripts, through planning and a run.

#![no_main]

use goalc::tensor::Program;
use goalc_fuzz::{accepted, evaluate, use_one_thread};

libfuzzer_sys::fuzz_target!(init: use_one_thread(), |text: &str| {
    accepted(Program::parse(text)).inspect(evaluate);
    accepted(Program::einsum(text)).filter(|program| program.inputs().len() < 8).inspect(evaluate);
});
