//! MLIR: functions on tensors, and schedules in the `goal` dialect.

#![no_main]

use goalc::interop::mlir::{import_program, import_schedule};
use goalc_fuzz::{accepted, check_and_reprint};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if text.contains("goal.") {
        accepted(import_schedule("fuzz", text))
            .filter(|schedule| schedule.num_ranks() < 100)
            .inspect(check_and_reprint);
    } else {
        accepted(import_program("fuzz", text, None));
    }
});
