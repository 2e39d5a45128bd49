//! GOAL text: parsing, layout, expansion, proof, and printing.

#![no_main]

use goalc::lang::{Instance, Template, format};
use goalc_fuzz::{accepted, check_and_reprint};

/// Only a text of several pieces meets the scanner for classic lines.
const PIECE_BYTES: usize = 16 << 10;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let template = accepted(Template::parse("fuzz", text));
    let padded = format!("//{}\ncalc 1\ncalc 1\n{}", "-".repeat(PIECE_BYTES), text.replace('\u{feff}', " "));
    let scanned = accepted(Template::parse("padded", padded));
    let Some(template) = template else { return };
    assert!(scanned.is_some());
    let formatted = format("fuzz", text).unwrap();
    assert_eq!(format("formatted", &formatted).unwrap(), formatted);
    // `call "FILE"` would read whatever file is named.
    if !text.split("call").skip(1).any(|after| after.trim_start().starts_with(['"', '/'])) {
        let instance = Instance::new().max_operations(2000);
        let instance = if template.num_ranks(&instance).is_ok() { instance } else { instance.ranks(3) };
        accepted(template.instantiate(&instance))
            .filter(|schedule| schedule.num_ranks() < 100)
            .inspect(check_and_reprint);
    }
});
