//! Schedules to the `goal` dialect and back.

use goalc::check::check;
use goalc::interop::mlir::{dialect_definition, export_schedule, import_schedule};
use goalc::lang::{Instance, Template, library};
use goalc::schedule::Schedule;
use tempfile::TempDir;

use super::{Stock, text_of};
use crate::command::fields;

/// Every kind of operation, a dependency on a later one, and lengths that differ between ranks.
const EVERYTHING: &str = "num_ranks 2
in a: f32[4 + rank]
out b: f32[4]
scratch s: f32[4]
rank r in 0..2 {
  first: send 8b to 1 - r tag 3 cpu 1 nic 2
  second: recv 8b from -1 tag -1
  late: calc 100
  send a[0..4] to 1 - r
  recv s from 1 - r
  copy a[0..2] to b[0..2]
  reduce max a[2..4], s[2..4] into b[2..4]
  kernel: exec smooth(in s, inout b, -7) cost 50
  first requires late
  kernel irequires second
}";

/// All that version 2 added.
const WITH_AXES: &str = "num_ranks 2
in a: f64[2 + rank, 4]
out b: f64[4, 2]
rank r in 0..2 {
  send a[..2, [3, 0, 1]] to 1 - r
  recv permute(b[1..], 1, 0) from 1 - r
  ensure b[1] == a[..2, 3] of 1 - r
  copy flat(a[.., .. by 3])[1..3] to b[0]
  exec gemm(in a[..2], in b, out reshape(b, 8)[..0], 0.1, -123456789.0)
}";

fn verified(stock: &Stock, text: &str, form: &[&str]) -> Result<String, String> {
    let definition = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&definition, dialect_definition(stock.version)).unwrap();
    stock.opt(text, &[&["--irdl-file", definition.path().to_str().unwrap()], form].concat())
}

/// The order in which dependencies were stated does not matter.
fn lines(schedule: &Schedule) -> Vec<String> {
    let (mut orders, others): (Vec<String>, Vec<String>) =
        schedule.to_string().lines().map(str::to_owned).partition(|line| line.contains("requires"));
    orders.sort();
    [others, orders].concat()
}

fn survives(name: &str, schedule: &Schedule, stocks: &[Stock], form: &[&str]) {
    let text = export_schedule(schedule).to_string();
    let printed =
        stocks.iter().map(|stock| verified(stock, &text, form).unwrap_or_else(|error| panic!("{name}: {error}")));
    for text in printed.chain([text.clone()]) {
        let back = import_schedule(name, &text).unwrap_or_else(|error| panic!("{error}"));
        assert_eq!((back.implements(), lines(&back)), (schedule.implements(), lines(schedule)), "{name}");
        check(&back).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn every_library_schedule_comes_back_from_mlir_opt_and_proves_its_claim() {
    let stocks = Stock::installed();
    for (name, _) in library() {
        let template = Template::open(name).unwrap();
        let schedule = [6, 8, 9].into_iter().find_map(|ranks| template.instantiate(&Instance::new().ranks(ranks)).ok());
        let schedule = schedule.unwrap_or_else(|| panic!("{name} takes none of the rank counts"));
        survives(name, &schedule, &stocks, &["--canonicalize", "--cse"]);
    }
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn every_kind_of_operation_comes_back_and_the_stored_sample_opens() {
    let schedule = Template::parse("everything", EVERYTHING).unwrap().instantiate(&Instance::new()).unwrap();
    survives("everything", &schedule, &Stock::installed(), &["--mlir-print-op-generic", "--mlir-print-debuginfo"]);
    assert_eq!(lines(&import_schedule("sample", &text_of("schedule-v1.mlir")).unwrap()), lines(&schedule));
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn regions_with_axes_come_back_and_their_stored_sample_opens() {
    let schedule = Template::parse("with axes", WITH_AXES).unwrap().instantiate(&Instance::new()).unwrap();
    survives("with axes", &schedule, &Stock::installed(), &["--mlir-print-op-generic"]);
    assert!(import_schedule("sample", &text_of("schedule-v2.mlir")).unwrap() == schedule);
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn malformed_schedules_are_refused_here_and_by_mlir_opt() {
    let (text, stocks) = (text_of("schedule-v1.mlir"), Stock::installed());
    for (from, to, cause, is_structural) in [
        ("peer = 1, ", "", "needs the attribute `peer`", true),
        ("cost = 100", "cost = \"soon\"", "`cost` must be an integer", true),
        ("goal.copy", "goal.move", "not an operation of the goal dialect", true),
        ("\"goal.started\"(%op2)", "\"goal.started\"(%op8)", "`%op8` is not defined yet", true),
        ("\"smooth\"", "\"smooth() calc 5\"", "is not a name", false),
        ("version = 1", "version = 3", "reads versions 1 to 2", false),
        ("end = 4", "end = 40", "40", false),
    ] {
        let wrong = text.replacen(from, to, 1);
        let error = import_schedule("wrong.mlir", &wrong).and_then(|schedule| check(&schedule)).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
        stocks.iter().for_each(|stock| assert_eq!(verified(stock, &wrong, &[]).is_err(), is_structural, "{to}"));
    }
}

#[test]
#[ignore = "needs MLIR 19, which tools/test installs"]
fn short_floats_come_back() {
    let text = "num_ranks 1\ninout a: f16[2]\ninout b: bf16[2]\nrank 0 { reduce sum a into a\nreduce max b into b }";
    let schedule = Template::parse("short", text).unwrap().instantiate(&Instance::new()).unwrap();
    survives("short", &schedule, &Stock::installed(), &[]);
}

#[test]
fn the_command_converts_both_ways() {
    let folder = TempDir::new().unwrap();
    fields(&folder, "convert allreduce/ring --ranks 5 -D n=11 -o ring.mlir --irdl goal.mlir --mlir-version 19");
    assert_eq!(std::fs::read_to_string(folder.path().join("goal.mlir")).unwrap(), dialect_definition(19));
    fields(&folder, "convert ring.mlir -o ring.goal");
    assert_eq!(fields(&folder, "check ring.goal"), fields(&folder, "check allreduce/ring --ranks 5 -D n=11"));
}
