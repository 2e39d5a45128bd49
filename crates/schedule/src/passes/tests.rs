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
        "kernel of rank 0 is given other data"
    ));
    assert!(is_wrong(
        verdict(&kernel, |rank| rank.ops().last().cloned().into_iter().for_each(|op| _ = rank.push(op))),
        "repeats"
    ));
}

fn from_library(name: &str, instance: &Instance) -> Schedule {
    Template::from_library(name).unwrap().instantiate(instance).unwrap()
}

fn summary(report: &Report, pass: Pass) -> &str {
    &report.steps.iter().find(|step| step.pass == pass).unwrap().summary
}

/// The bytes that pass between hosts, and the messages that they take.
fn between_hosts(schedule: &Schedule, machine: &Machine) -> (u64, u64) {
    let hosts = machine.placement(schedule.num_ranks());
    let sends = schedule
        .ops()
        .filter(|(_, op)| op.action.is_send())
        .filter_map(|(id, op)| Some((id.rank, op.action.message()?)));
    let crossing = sends.filter(|(rank, message)| hosts.host(*rank as usize) != hosts.host(message.peer as usize));
    crossing.fold((0, 0), |(bytes, count), (_, message)| (bytes + schedule.message_bytes(message), count + 1))
}

#[test]
fn a_direct_broadcast_becomes_as_good_as_the_librarys_best() {
    let machine = Machine::default();
    for (ranks, n, shape, peer) in [(8, 1 << 19, "chains", "bcast/chain"), (64, 512, "trees", "bcast/binomial")] {
        let instance = Instance::new().ranks(ranks).define("n", n).define("root", 3);
        let [direct, peer] =
            ["bcast/direct", peer].map(|name| optimize(&from_library(name, &instance), &machine, Pass::ALL).unwrap().1);
        assert!(summary(&direct, Pass::Relay).ends_with(shape), "{direct}");
        assert!(direct.predicted_after as f64 <= 1.02 * peer.predicted_after as f64, "{direct}\n{peer}");
    }
}

#[test]
fn the_same_data_crosses_to_each_host_once() {
    let machine = Machine { hosts: vec![0; 4], ..Machine::default() };
    let direct = from_library("bcast/direct", &Instance::new().ranks(12).define("n", 4096).define("root", 5));
    let (relayed, _) = optimize(&direct, &machine, &[Pass::Relay]).unwrap();
    assert_eq!(between_hosts(&relayed, &machine).0, 2 * 4096 * 8);
}

#[test]
fn a_relay_that_would_deadlock_is_not_made() {
    // Rank 1 may receive only after rank 2 has, so it cannot pass the data on to it.
    let text = "num_ranks 3\ninout a: f64[100000]\nrank 0 { send a to 1\nsend a to 2 }\n\
                rank 1 { recv a[0] from 2\nrecv a from 0 }\nrank 2 { recv a from 0\nsend a[0] to 1 }";
    let (_, report) = optimize(&parse(text), &Machine::default(), &[Pass::Relay]).unwrap();
    assert_eq!(report.steps[0].outcome, Outcome::Idle);
}

#[test]
fn small_messages_between_two_hosts_travel_as_one() {
    let machine = Machine { hosts: vec![0; 8], ..Machine::default() };
    let direct = from_library("alltoall/direct", &Instance::new().ranks(32).define("n", 2));
    let (joined, report) = optimize(&direct, &machine, Pass::ALL).unwrap();
    assert_eq!((between_hosts(&direct, &machine).1, between_hosts(&joined, &machine).1), (32 * 24, 4 * 3), "{report}");
}

#[test]
fn a_strided_region_is_packed_once() {
    let text = "num_ranks 5\nin a: f64[2048, 8]\nout b: f64[2048]\nrank 0 { for r in 1..5 { send a[.., 3] to r } }\n\
                rank r in 1..5 { recv b from 0 }";
    let machine = Machine { hosts: vec![0; 5], ..Machine::default() };
    let (packed, _) = optimize(&parse(text), &machine, &[Pass::Pack]).unwrap();
    assert_eq!(packed.to_string().matches("a[0..2048, 3]").count(), 1, "{packed}");
}

/// By hand, the broadcasts are trees or chains, and there are two buffers or one for every step.
#[test]
fn a_naive_summa_comes_within_a_tenth_of_the_best_written_by_hand() {
    let (machine, by_hand) =
        (Machine::default(), crate::lang::library().find(|(name, _)| *name == "tensor/summa").unwrap().1);
    for m in [64, 128, 384] {
        let instance = Instance::new().ranks(16).define("m", m);
        let report = |text: &str, instance: &Instance, passes| {
            optimize(&Template::parse("summa", text).unwrap().instantiate(instance).unwrap(), &machine, passes)
                .unwrap()
                .1
        };
        let variants = ["binomial", "chain"].into_iter().flat_map(|tree| [(tree, 2), (tree, 4)]);
        let time = |(tree, depth): (&str, i32)| {
            report(&by_hand.replace("binomial", tree), &instance.clone().define("depth", depth), &[Pass::Pipeline])
                .predicted_after
        };
        let naive = optimize(&example("naive_summa", &instance), &machine, Pass::ALL).unwrap().1;
        let best = variants.map(time).min().unwrap();
        assert!(naive.predicted_after as f64 <= 1.1 * best as f64, "{naive}\nby hand: {best}");
        assert!(naive.to_string().contains("scratch rotates"), "{naive}");
    }
}

#[test]
fn only_a_plain_reduction_is_replaced_and_only_when_asked() {
    let machine = Machine::default();
    let passes = [Pass::Reassociate, Pass::Copies];
    let text = crate::lang::library().find(|(name, _)| *name == "allreduce/direct").unwrap().1;
    let instance = Instance::new().ranks(8).define("n", 4096);
    let run = |text: &str, instance: &Instance, passes| {
        optimize(&Template::parse("direct", text).unwrap().instantiate(instance).unwrap(), &machine, passes).unwrap()
    };
    let (replaced, report) = run(text, &instance, &passes);
    assert!(summary(&report, Pass::Reassociate).contains("bits of floating-point results can change"), "{report}");
    assert!(report.predicted_after < run(text, &instance, &passes[1..]).1.predicted_after * 3 / 4);
    assert_eq!(check::check(&parse(&replaced.to_string())).unwrap().implements, Some(Collective::Allreduce));

    let (_, ordered) = run(text, &instance.clone().define("op", crate::ir::ReduceOp::named("concat")), &passes);
    assert_eq!((ordered.steps[0].outcome, ordered.checked.rank_order), (Outcome::Fired, Some(true)));
    for more in ["rank 0 { exec log(in dst) }", "out more: f64[n]\nrank 0 { copy src to more }"] {
        assert_eq!(run(&format!("{text}{more}"), &instance, &passes).1.steps[0].outcome, Outcome::Idle);
    }
}
