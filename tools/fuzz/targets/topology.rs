//! Other tools' descriptions of networks.

#![no_main]

use goalc::model::import::{ImportOptions, import_text};
use goalc_fuzz::accepted;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut options = ImportOptions::default();
    options.rates = vec![(String::new(), 25.0)];
    accepted(import_text("fuzzed", text, &options));
});
