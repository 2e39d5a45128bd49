//! Tensors as text, through assembly. The length of the input chooses the options.

#![no_main]

use goalc::tensor::{DType, ReadOptions};
use goalc_fuzz::{read_tensor, use_one_thread};

libfuzzer_sys::fuzz_target!(init: use_one_thread(), |bytes: &[u8]| {
    let options = ReadOptions::new().index_base([None, Some(0), Some(1)][bytes.len() % 3]);
    read_tensor(bytes, options.dtype([None, None, Some(DType::I64), Some(DType::F32)][bytes.len() % 4]));
});
