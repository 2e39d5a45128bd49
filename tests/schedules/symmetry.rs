//! The command on schedules that are too large to expand whole.

use serde_json::json;

use crate::topologies::goalc;

#[test]
fn a_large_schedule_is_proved_simulated_and_optimised_by_its_symmetry() {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: String| goalc(folder.path(), &line);
    let (ring, limit) = ("allreduce/ring --ranks 32 -D n=3200000", "--max-operations 4000");

    let (by_symmetry, mut whole) = (run(format!("check {ring} {limit}")), run(format!("check {ring}")));
    assert_eq!(whole["symmetry"].take(), json!(null));
    whole["symmetry"] = json!("rotation");
    assert_eq!(by_symmetry, whole);

    let simulated = run(format!("simulate {ring} {limit}"));
    assert_eq!(simulated["symmetry"], "rotation");
    assert_eq!(simulated["per_rank"], run(format!("simulate {ring}"))["per_rank"]);

    let optimised = run(format!("optimize {ring} {limit} -o fast.goal"));
    assert_eq!(optimised["symmetry"], "rotation");
    assert_eq!(run("check fast.goal --no-symmetry".to_owned())["implements"], "allreduce");
    assert_eq!(run("simulate fast.goal --no-symmetry".to_owned())["finish"], optimised["predicted_after"]);
}
