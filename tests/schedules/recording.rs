//! Recordings of MPI programs. The sample is of `tools/mpi/tests/recorded.c`, which says what it must hold.

use std::fs;
use std::path::Path;

use goalc::interop::Recording;
use goalc::lang::Template;
use goalc::model::{Machine, simulate};

use crate::topologies::goalc;

const SAMPLE: &str = "tests/schedules/samples/recording-1";

#[test]
fn a_stored_recording_has_the_programs_messages_and_follows_the_machine() {
    let (recording, mut machine) = (Recording::open(SAMPLE).unwrap(), Machine::default());
    let schedule = recording.schedule(&machine, &[Template::from_library("bcast/direct").unwrap()]).unwrap();
    let totals = schedule.totals();
    assert_eq!((totals.ranks, totals.messages, totals.bytes), (3, 47, 2_705_168));

    // Nine shifts of 100,000 bytes follow each other, and the last of each one's 16 packets passes two ports in turn.
    // So each further nanosecond a byte adds 0.956 ms, and a little for the small messages.
    (machine.network.gap_per_byte, machine.network.rendezvous_factor) = (1000.0, 1.0);
    let slow = simulate(&schedule, &machine).unwrap().finish();
    machine.network.gap_per_byte = 2000.0;
    let added = simulate(&schedule, &machine).unwrap().finish() - slow;
    assert!(slow > 1_016_000_000 && (956_000_000..966_000_000).contains(&added), "{slow}, {added}");
}

#[test]
fn a_recording_converts_to_a_classic_file_with_the_same_times() {
    let folder = tempfile::tempdir().unwrap();
    let sample = fs::canonicalize(SAMPLE).unwrap();
    std::os::unix::fs::symlink(sample, folder.path().join("run")).unwrap();
    goalc(folder.path(), "convert run --classic -o run.goal");
    let times =
        |source: &str| goalc(folder.path(), &format!("simulate {source} --model loggopsim"))["per_rank"].clone();
    assert_eq!(times("run.goal"), times("run"));
}

/// Why the sample is refused once rank 1's file has been changed.
fn refusal(change: impl Fn(&Path, Vec<u8>)) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(SAMPLE).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let path = folder.path().join("rank-1.recording");
    change(&path, fs::read(&path).unwrap());
    let machine = Machine::default();
    let schedule = Recording::open(folder.path()).and_then(|recording| recording.schedule(&machine, &[]));
    schedule.and_then(|schedule| simulate(&schedule, &machine)).err().map(|error| error.to_string())
}

#[test]
fn a_faulty_recording_is_named_as_such() {
    let title = "goalc recording, version 1\n".len();
    let has = |cause: &str, change: &dyn Fn(&Path, Vec<u8>)| {
        let message = refusal(change).unwrap();
        assert!(message.contains(cause) && message.contains("rank-1.recording"), "{message}");
    };
    let length = fs::metadata(format!("{SAMPLE}/rank-1.recording")).unwrap().len() as usize;
    for kept in (title..length).step_by(7) {
        has("was cut short", &|path, bytes| fs::write(path, &bytes[..kept]).unwrap());
    }
    has("cannot read", &|path, _| fs::remove_file(path).unwrap());
    has("is not a recording", &|path, _| fs::write(path, "rank 0 { }").unwrap());
    has("has version 2", &|path, _| fs::write(path, "goalc recording, version 2\n").unwrap());
    has("from another run", &|path, mut bytes| {
        bytes[title + 3] ^= 1;
        fs::write(path, bytes).unwrap();
    });

    // Whatever else is changed gives a prediction or an error, and no panic.
    let mut rng = fastrand::Rng::with_seed(1);
    let changes = std::iter::repeat_with(|| (rng.usize(title..length), rng.u8(..8))).take(200);
    let refused = changes.filter_map(|(at, byte)| {
        refusal(|path, mut bytes| {
            bytes[at] = byte;
            fs::write(path, bytes).unwrap();
        })
    });
    assert!(refused.count() > 50);
}
