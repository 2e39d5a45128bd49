//! One rank's file of a recording, beside the sample's others. What is read is also simulated.

#![no_main]

use std::sync::LazyLock;

use goalc::interop::Recording;
use goalc::model::{Machine, simulate};
use goalc_fuzz::accepted;
use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| {
    let (folder, sample) = (TempDir::new().unwrap(), concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/schedules/samples/recording-1"));
    for entry in std::fs::read_dir(sample).unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    folder
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write(FOLDER.path().join("rank-1.recording"), bytes).unwrap();
    let machine = Machine::default();
    let schedule = Recording::open(FOLDER.path()).and_then(|recording| recording.schedule(&machine, &[]));
    accepted(schedule.and_then(|schedule| simulate(&schedule, &machine)));
});
