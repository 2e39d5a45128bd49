//! Schedules that come back through `serde`, perhaps edited.

use goalc::lang::{Instance, Template, library};
use goalc::runtime::{Bind, Communicator};
use goalc::schedule::{Region, Schedule};
use serde_json::{Value, json};

/// Without its data dependencies, rank 0 would send `x` before it has received and added to it.
const RELAY: &str = "num_ranks 2\ninout x: i64[2]\nimplements bcast(x, 1)\n\
    rank 0 { recv x from 1\nreduce sum x[0] into x[1]\nsend x to 1 }\nrank 1 { send x to 0\nrecv x from 0 }";

fn instantiate(text: &str) -> Schedule {
    Template::parse("test.goal", text).unwrap().instantiate(&Instance::new()).unwrap()
}

#[test]
fn every_library_schedule_and_its_parts_come_back_the_same() {
    for (name, _) in library() {
        for instance in [Instance::new().ranks(3), Instance::new().ranks(3).only_rank(2)] {
            let schedule = Template::open(name).unwrap().instantiate(&instance).unwrap();
            let back: Schedule = serde_json::from_value(json!(schedule)).unwrap();
            assert!(back == schedule && back.totals() == schedule.totals(), "{name}");
        }
    }
}

#[test]
fn data_dependencies_are_derived_again() {
    let schedule = instantiate(&RELAY.replace("implements bcast(x, 1)", ""));
    let mut edited = json!(schedule);
    for rank in 0..2 {
        edited["ranks"][rank]["graph"]["edges"] = json!([]);
    }
    let back: Schedule = serde_json::from_value(edited).unwrap();
    assert_eq!(back.totals().dependencies, schedule.totals().dependencies);
    let results = Communicator::threads(2, &crate::on_hosts_of(2), |world| {
        let mut x = if world.rank() == 1 { [3_i64, 4] } else { [0, 0] };
        world.compile(&back, &[])?.run([Bind::output("x", &mut x)]).map(|()| x)
    });
    assert_eq!(results.unwrap(), [[3, 7]; 2]);
}

#[test]
fn what_the_builder_refuses_is_refused() {
    let action = |index: usize, rest: &str| format!("/ranks/0/graph/nodes/{index}/action/{rest}");
    let edits: [(String, Value, &str); 13] = [
        ("/size".into(), json!(0), "1 to 1048576 ranks"),
        ("/size".into(), json!(3), "all 3 in order"),
        ("/ranks/1/id".into(), json!(0), "all 2 in order"),
        ("/buffers/0/name".into(), json!("x\ncalc 1"), "is not a name"),
        (action(0, "Recv/peer"), json!(2), "no rank 2"),
        (action(0, "Recv/tag"), json!(u64::MAX), "has a wildcard"),
        (action(0, "Recv/payload/Data/buffer"), json!(2), "a buffer that the schedule lacks"),
        (action(1, "Reduce/into/start"), json!(3), "ends before it starts"),
        (action(1, "Reduce/op"), json!({ "Host": "sum" }), "the built-in `sum`"),
        ("/ranks/0/graph/nodes/0/origin/scope".into(), json!(99), "no scope 99"),
        ("/origins/scopes/0/0".into(), json!(0), "after its parent"),
        ("/claim/root".into(), json!(2), "no rank 2"),
        ("/claim/buffers".into(), json!(null), "not those of `bcast`"),
    ];
    for (path, value, cause) in edits {
        let mut edited = json!(instantiate(RELAY));
        *edited.pointer_mut(&path).expect(&path) = value;
        let error = serde_json::from_value::<Schedule>(edited).expect_err(&path).to_string();
        assert!(error.contains(cause), "{path}: {error}");
    }
    // The builder takes regions too.
    assert!(serde_json::from_value::<Region>(json!({ "buffer": 1, "start": 5, "end": 3 })).is_err());
}
