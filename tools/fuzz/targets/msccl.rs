//! MSCCL's XML, through its translation and proof.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    goalc_fuzz::accepted(goalc::interop::import_msccl("fuzz", text));
});
