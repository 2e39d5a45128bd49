use super::*;
use crate::ir::{Action, Rank, node};
use crate::lang::{Instance, Template};
use crate::testing::parse;

fn optimized(text: &str, pass: Pass) -> String {
    optimize(&parse(text), &Machine::default(), &[pass]).unwrap().0.to_string()
}

const HEAD: &str = "num_ranks 2\nin a: f64[8]\nout b: f64[8]\nscratch t: f64[8]\n";

#[test]
fn each_pass_makes_its_rewrite() {
    let cases = [
        (
            Pass::Merge,
            "rank 0 { for i in 0..4 { send a.part(i, 4) to 1 } }\nrank 1 { for i in 0..4 { recv b.part(i, 4) from 0 } }",
        ),
        (
            Pass::Merge,
            "rank 0 { for i in 0..2 { send a[4 * i] to 1 tag i } }\nrank 1 { for i in 0..2 { recv b[i] from 0 tag i } }",
        ),
        (Pass::Copies, "rank 0 { copy a to t\nsend t to 1 }\nrank 1 { recv t from 0\ncopy t to b }"),
        (Pass::Dead, "rank 0 { copy a to t\nsend t to 1 }\nrank 1 { recv b from 0\ncopy a to b }"),
        (
            Pass::Prune,
            "rank 0 { x: copy a to t\ny: copy t to b\nz: calc 5\ny requires x\nz requires y\nz irequires x }",
        ),
        (Pass::Scratch, "rank 0 { copy a[0] to t[2]\ncopy t[2] to b[0]\ncopy b[0] to t[5]\ncopy t[5] to b[1] }"),
    ];
    insta::assert_snapshot!(
        cases.map(|(pass, body)| format!("// {pass}\n{}", optimized(&format!("{HEAD}{body}"), pass))).join("\n")
    );
}

fn example(name: &str, instance: &Instance) -> Schedule {
    let path = format!("{}/../../examples/schedules/{name}.goal", env!("CARGO_MANIFEST_DIR"));
    Template::open(path).unwrap().instantiate(instance).unwrap()
}

#[test]
fn a_halo_becomes_one_message_a_rank() {
    for (ranks, hosts) in [(1, vec![0]), (2, vec![0, 0]), (2, vec![0]), (9, vec![0])] {
        let machine = Machine { hosts, ..Machine::default() };
        let (_, report) = optimize(&example("halo", &Instance::new().ranks(ranks)), &machine, Pass::ALL).unwrap();
        assert_eq!((report.before.messages, report.after.messages), (64 * ranks as u64, ranks as u64));
    }
}

#[test]
fn a_chain_is_cut_below_the_eager_limit() {
    let machine = Machine::default();
    let (_, report) = optimize(&example("chain_bcast", &Instance::new().ranks(8)), &machine, Pass::ALL).unwrap();
    assert!(report.after.bytes / report.after.messages <= machine.network.eager_limit);
    assert!(report.predicted_after * 6 < report.predicted_before);
}

#[test]
fn no_merged_message_passes_what_mpi_can_count() {
    let text = "num_ranks 2\ninout a: u8[1 << 33]\nrank 0 { for i in 0..32 { send a.part(i, 32) to 1 } }\n\
                rank 1 { for i in 0..32 { recv a.part(i, 32) from 0 } }";
    let (merged, report) = optimize(&parse(text), &Machine::default(), &[Pass::Merge]).unwrap();
    assert!(report.after.messages < 32);
    assert!(
        merged.ops().filter_map(|(_, op)| op.action.message()).all(|message| merged.message_bytes(message) < 1 << 31)
    );
}

/// What validation says of a pass that does `damage` to every rank.
fn verdict(schedule: &Schedule, damage: impl Fn(&mut Rank)) -> Result<Outcome> {
    let (mut broken, machine) = (schedule.clone(), Machine::default());
    broken.ranks.iter_mut().for_each(damage);
    broken.link()?;
    Current::new(schedule.clone(), Flow::new(schedule)?, &machine).validate_and_keep(Pass::Dead, broken)
}

fn keep(rank: &mut Rank, is_kept: impl Fn(&Action) -> bool) {
    rank.rebuild(rank.ops().filter(|op| is_kept(&op.action)).cloned().collect(), []);
}

#[test]
fn validation_catches_broken_passes() {
    let barrier =
        Template::from_library("barrier/dissemination").unwrap().instantiate(&Instance::new().ranks(5)).unwrap();
    for barrier in [Schedule { claim: None, ..barrier.clone() }, barrier] {
        assert_eq!(verdict(&barrier, |_| ()).unwrap(), Outcome::Fired);
        assert!(verdict(&barrier, |rank| keep(rank, |_| false)).unwrap_err().message().contains("has lost `send 0b"));
        assert_eq!(
            verdict(&barrier, |rank| keep(rank, |_| true)).unwrap(),
            Outcome::Declined,
            "its dependencies were dropped"
        );
    }

    let ring = Schedule { claim: None, ..example("ring_allreduce", &Instance::new().ranks(3)) };
    let is_wrong = |result: Result<Outcome>, cause: &str| result.is_err_and(|error| error.message().contains(cause));
    assert!(is_wrong(verdict(&ring, |rank| keep(rank, |action| !matches!(action, Action::Reduce(_)))), "other data"));
    let swap_operands = |rank: &mut Rank| {
        if let Action::Reduce(reduce) = &mut rank.graph[node(3)].action {
            std::mem::swap(&mut reduce.left, &mut reduce.right);
        }
    };
    assert!(is_wrong(verdict(&ring, swap_operands), "other data"));
    assert!(is_wrong(verdict(&ring, |rank| rank.order(1, 2, crate::ir::Order::Requires)), "deadlock"));

    let kernel = parse(&format!("{HEAD}rank 0 {{ copy a to t\nreduce sum a into t\nexec log(in t) }}"));
    assert!(is_wrong(verdict(&kernel, |rank| keep(rank, |action| !action.is_effect())), "has lost `exec log"));
    assert!(is_wrong(
        verdict(&kernel, |rank| keep(rank, |action| !matches!(action, Action::Reduce(_)))),
        "kernel is given other data"
    ));
    assert!(is_wrong(
        verdict(&kernel, |rank| rank.ops().last().cloned().into_iter().for_each(|op| _ = rank.push(op))),
        "repeats"
    ));
}
