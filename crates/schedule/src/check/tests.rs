use fastrand::Rng;

use super::*;
use crate::ir::Hosts;
use crate::lang::{Instance, Template, library};
use crate::testing::{mutate, parse, symbolic};

#[test]
fn the_proof_accepts_exactly_the_mutants_that_a_symbolic_interpreter_does() {
    let has_equal_counts =
        |name: &&str| name.split('/').next().is_some_and(|folder| folder.parse::<Collective>().is_ok());
    let names: Vec<_> = library().map(|(name, _)| name).filter(has_equal_counts).collect();
    let (mut rng, mut verdicts) = (Rng::with_seed(3), [0, 0]);
    while verdicts[0] + verdicts[1] < 3000 {
        let (name, ranks) = (rng.choice(&names).unwrap(), rng.usize(2..7));
        let instance = Instance::new()
            .hosts(Hosts::blocks(ranks, 2))
            .offer("n", rng.usize(1..8))
            .offer("root", rng.usize(0..ranks));
        let right = Template::from_library(name).unwrap().instantiate(&instance).unwrap();
        assert!(symbolic::is_right(&right), "{name} on {ranks} ranks");
        for _ in 0..10 {
            let mut mutant = right.clone();
            if mutate(&mut mutant, &mut rng).is_some() && mutant != right {
                let (proof, is_right) = (check(&mutant), symbolic::is_right(&mutant));
                assert_eq!(proof.is_ok(), is_right, "{proof:?}\n{mutant}");
                verdicts[usize::from(is_right)] += 1;
            }
        }
    }
    assert!(verdicts[0] > 1000 && verdicts[1] > 200, "both verdicts must be common: {verdicts:?}");
}

fn refusal(text: &str) -> String {
    check(&parse(text)).unwrap_err().message().to_owned()
}

#[test]
fn each_fault_is_named() {
    let head = "num_ranks 2\nin src: f64[4]\nout dst: f64[4]\nscratch t: f64[4]\nscratch small: f32[4]\n";
    let swap = "rank r in 0..2 {\nsend src to 1 - r\nrecv t from 1 - r\n";
    let cases = [
        "rank 0 { copy t to src }".to_owned(),
        "rank 0 { copy src to small }".to_owned(),
        "rank 0 { copy src to dst\ncopy dst[0..2] to dst[1..3] }".to_owned(),
        "rank 0 { reduce xor src, src into dst }".to_owned(),
        "rank 0 { a: calc 1\nb: calc 1\na requires b\nb irequires a }".to_owned(),
        "rank 0 { send 9b to 1 }\nrank 1 { recv 8b from 0 }".to_owned(),
        "implements allreduce(src, dst, sum)".to_owned(),
        format!("implements allreduce(src, dst, sum)\n{swap}reduce sum src, t into dst\nreduce sum t into dst\n}}"),
        format!("implements allreduce(src, dst, sum)\n{swap}reduce max src, t into dst\n}}"),
        format!("implements allreduce(src, dst, sum)\n{swap}reduce sum src[0..2], t[2..4] into dst[0..2]\n}}"),
        format!("implements allreduce(src, dst, sum)\n{swap}exec add(in src, in t, out dst)\n}}"),
        "implements allgather(src, dst)".to_owned(),
        "implements barrier()\nrank 0 { send 0b to 1 }\nrank 1 { recv 0b from 0 }".to_owned(),
    ];
    insta::assert_snapshot!(cases.map(|case| refusal(&format!("{head}{case}"))).join("\n"));
}

#[test]
fn the_order_of_reduction_is_reported() {
    let report = |element: &str, operands: &str| {
        let text = format!(
            "num_ranks 3\nin src: {element}[2]\nout dst: {element}[2]\nscratch t: {element}[6]\nimplements allreduce(src, dst, sum)\n\
             fn from(r) = t.part(r % 3, 3)\nrank r in 0..3 {{\nfor s in 0..3 {{\nsend src to s\nrecv from(s) from s\n}}\n\
             let o = {operands}\nreduce sum from(o[0]), from(o[1]) into dst\nreduce sum from(o[2]) into dst\n}}"
        );
        let report = check(&parse(&text)).unwrap();
        (report.same_bits.unwrap(), report.rank_order.unwrap(), report.warnings.len())
    };
    assert_eq!(report("f64", "[0, 1, 2]"), (true, true, 0));
    assert_eq!(report("f64", "[r % 2, 1 - r % 2, 2]"), (true, false, 0));
    assert_eq!(report("f64", "[r, r + 1, r + 2]"), (false, false, 1));
    assert_eq!(report("i32", "[r, r + 1, r + 2]"), (true, false, 0));
}

#[test]
fn an_idempotent_reduction_may_count_an_operand_twice() {
    let text = |op| {
        format!(
            "num_ranks 3\ninout x: i32[1]\nscratch t: i32[1]\nimplements allreduce(x, x, {op})\nrank r in 0..3 {{\n\
             for d in 1..3 {{\nsend x to (r + d) % 3\nrecv t from (r - d) % 3\nreduce {op} t into x\n}}\n}}"
        )
    };
    assert!(check(&parse(&text("max"))).is_ok());
    assert!(refusal(&text("sum")).contains("doubled"));
}

#[test]
fn relying_on_buffering_is_a_warning_only_without_data() {
    let text =
        |payload| format!("num_ranks 2\nin a: u8[1]\nout b: u8[1]\nrank r in 0..2 {{\n{payload}\ny requires x\n}}");
    assert_eq!(check(&parse(&text("x: send 1b to 1 - r\ny: recv 1b from 1 - r"))).unwrap().warnings.len(), 1);
    assert!(refusal(&text("x: send a to 1 - r\ny: recv b from 1 - r")).starts_with("deadlock"));
}

#[test]
fn a_proof_does_not_depend_on_lengths() {
    let instance = Instance::new().ranks(16).define("n", 1_i64 << 47);
    let ring = Template::from_library("allreduce/ring").unwrap().instantiate(&instance).unwrap();
    assert_eq!(check(&ring).unwrap().implements, Some(Collective::Allreduce));
}

/// Local operations, matched messages and stated dependencies at random, in a program order of each rank's own.
fn random_orders(rng: &mut Rng) -> String {
    let mut ranks = vec![Vec::new(); 3];
    for tag in 0..rng.usize(1..12) {
        let (from, to) = (rng.usize(0..3), rng.usize(0..3));
        let mut payload = || if tag % 3 == 2 { "8b".to_owned() } else { format!("x[{}]", rng.usize(0..24)) };
        ranks[from].push(format!("send {} to {to} tag {tag}", payload()));
        ranks[to].push(format!("recv {} from {from} tag {tag}", payload()));
    }
    let mut text = "num_ranks 3\ninout x: u8[24]\n".to_owned();
    for (rank, ops) in ranks.iter_mut().enumerate() {
        for _ in 0..rng.usize(1..8) {
            ops.push(match rng.usize(0..8) {
                0 => "exec all(inout x)".to_owned(),
                _ => format!("copy x[{}] to x[{}]", rng.usize(0..24), rng.usize(0..24)),
            });
        }
        rng.shuffle(ops);
        text += &format!("rank {rank} {{\n");
        for (label, op) in ops.iter().enumerate() {
            text += &format!("l{label}: {op}\n");
            if label > 0 && rng.usize(0..3) == 0 {
                let relation = if rng.bool() { "requires" } else { "irequires" };
                text += &format!("l{label} {relation} l{}\n", rng.usize(0..label));
            }
        }
        text += "}\n";
    }
    text
}

#[test]
fn the_order_of_messages_has_a_deadlock_exactly_if_the_schedule_has_one() {
    let mut rng = Rng::with_seed(5);
    let mut verdicts = std::collections::BTreeMap::<_, usize>::new();
    for _ in 0..600 {
        let text = random_orders(&mut rng);
        let schedule = parse(&text);
        let reduced: Vec<_> = (0..3).map(|rank| message_order(&schedule.part(rank).unwrap()).unwrap()).collect();
        let verdict = |report: Result<Report>| report.ok().map(|report| report.needs_buffering);
        let expected = verdict(check(&schedule));
        assert_eq!(verdict(check_message_order(&schedule.join(&reduced).unwrap())), expected, "{text}");
        *verdicts.entry(expected).or_default() += 1;
    }
    assert!(verdicts.len() == 3 && verdicts.values().all(|&count| count > 5), "each must be common: {verdicts:?}");
}

#[test]
fn the_order_of_messages_does_not_grow_with_local_work() {
    let text = "num_ranks 1\ninout x: u8[3]\nrank 0 {\nsend x[2] to 0\nrecv x[0] from 0\n\
        for i in 0..1000 { reduce sum x[0] into x[1] }\nsend x[1] to 0\nrecv x[2] from 0\n}";
    assert_eq!(message_order(&parse(text)).unwrap().totals().operations, 4);
}

#[test]
fn a_report_states_the_conditions_of_its_proof() {
    let report = |body| check(&parse(&format!("num_ranks 2\nrank r in 0..2 {{\n{body}\n}}"))).unwrap().to_string();
    let reports = [
        report("send 8b to 1 - r\nrecv 8b from 1 - r"),
        report("x: send 8b to 1 - r\ny: recv 8b from 1 - r\ny requires x"),
        report("send 8b to 1 - r\nrecv 8b from -1"),
        Report::default().to_string(),
    ];
    insta::assert_snapshot!(reports.join("\n"), @"
    free of deadlock; it claims nothing further
    free of deadlock if sends without data are buffered; it claims nothing further
    free of deadlock if messages without data match as they do in LogGOPSim; it claims nothing further
    not checked for deadlock; it claims nothing further
    ");
}

/// Changes one number, name or sign in the body of a file, so that all ranks make the same mistake.
fn mutate_text(text: &str, rng: &mut Rng) -> String {
    let groups: [&[&str]; 8] = [
        &["0", "1", "2"],
        &["+", "-"],
        &["i", "j", "step"],
        &["to", "from", "r"],
        &["left", "right"],
        &["a", "b"],
        &["side", "here", "there"],
        &["src", "dst"],
    ];
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let body = text.find("\nfn ").unwrap();
    loop {
        let (group, start) = (groups[rng.usize(..groups.len())], rng.usize(body..text.len()));
        let [old, new] = [(); 2].map(|()| group[rng.usize(..group.len())]);
        if let Some(rest) = text[start..].strip_prefix(old)
            && old != new
            && !(rest.starts_with(is_word) || text[..start].ends_with(is_word))
        {
            return format!("{}{new}{rest}", &text[..start]);
        }
    }
}

#[test]
fn the_proof_of_ensures_accepts_exactly_the_mutants_that_a_symbolic_interpreter_does() {
    let files: Vec<_> = library().filter(|(name, _)| name.starts_with("tensor/")).collect();
    let (mut rng, mut verdicts) = (Rng::with_seed(5), [0, 0]);
    while verdicts[0] + verdicts[1] < 1000 {
        let (name, text) = files[rng.usize(..files.len())];
        let mut pair = |most| vec![rng.i64(1..=most), rng.i64(1..=most)];
        let instance = Instance::new().offer("size", pair(2)).offer("blocks", pair(4));
        let instance = ["n", "m", "k"].into_iter().fold(instance, |all, name| all.offer(name, rng.usize(2..4)));
        let instance = instance.offer("rows", rng.usize(3..10)).offer("columns", rng.usize(3..10));
        let instance = instance.ranks(if text.contains("gemm") { rng.usize(4..10) } else { rng.usize(2..5) });
        let right = Template::from_library(name).unwrap().instantiate(&instance).unwrap();
        for _ in 0..10 {
            let mutant =
                Template::parse(name, mutate_text(text, &mut rng)).and_then(|file| file.instantiate(&instance));
            if let Some(mutant) = mutant.ok().filter(|mutant| *mutant != right) {
                let (proof, is_right) = (check(&mutant), symbolic::is_right(&mutant));
                assert_eq!(proof.is_ok(), is_right, "{proof:?}\n{mutant}");
                verdicts[usize::from(is_right)] += 1;
            }
        }
    }
    assert!(verdicts[0] > 500 && verdicts[1] > 50, "both verdicts must be common: {verdicts:?}");
}

#[test]
fn each_fault_of_a_region_or_an_ensure_is_named() {
    let head = "num_ranks 2\nin src: f64[4, 4]\nout dst: f64[4, 4]\nscratch t: f64[16]\n";
    let cases = [
        "rank 0 { copy src[0, ..3] to dst[1, [3, 0, 3]] }",
        "rank 0 { copy src[.., ..2] to strided(t, 0, [4, 2], [1, 2]) }",
        "rank 0 { copy src[.., 1] to dst[..3, 1] }",
        "rank 0 { copy src to dst\ncopy dst to permute(dst, 1, 0) }",
        "rank 0 { copy src[..2] to t[.. by 2]\ncopy t[..12 by 3] to dst[0] }",
        "rank 0 { copy src to dst\nensure dst == permute(src, 1, 0) of 0 }",
        "rank 0 { copy src to dst\nensure dst[.., 1] == src[.., 1] of 1 }",
        "rank 0 { ensure dst[.., 1] == src[.., 1] of 0\ncopy src to dst }",
        "rank 0 { reduce sum src, src into dst\nensure dst == src of 0 }",
        "rank 0 { exec f(out dst[2])\nensure dst[2] == src[2] of 0 }",
        "rank 0 { copy src to dst\nensure dst[0] == src of 0 }",
        "rank 0 { copy src to dst\nensure dst == t of 0 }",
        "implements allreduce(src, dst, sum)\nrank r in 0..2 {\nsend src to 1 - r\nrecv t from 1 - r\n\
         reduce sum src, permute(reshape(t, 4, 4), 1, 0) into dst\n}",
    ];
    insta::assert_snapshot!(cases.map(|case| refusal(&format!("{head}{case}"))).join("\n"));
}

#[test]
fn a_cannon_that_shifts_the_wrong_way_is_refused() {
    let text = library().find(|(name, _)| *name == "tensor/cannon").unwrap().1;
    let wrong = text.replace("to at(i, j - 1)", "to at(i, j + 1)").replace("from at(i, j + 1)", "from at(i, j - 1)");
    let schedule = Template::parse("cannon", wrong).unwrap().instantiate(&Instance::new().ranks(9).define("m", 4));
    assert_eq!(
        check(&schedule.unwrap()).unwrap_err().message(),
        "on rank 0, left[1, 0..4, 0..4] holds A[0..4, 0..4] of rank 2, where A[0..4, 0..4] of rank 1 belongs"
    );
}

/// Element by element, either would take years.
#[test]
fn proofs_take_no_longer_for_larger_arrays() {
    let transpose = Instance::new().ranks(7).define("rows", 1 << 23).define("columns", (1 << 23) - 5);
    let halo = Instance::new().ranks(8).define("n", 60_000).define("reach", 3).define("width", 2);
    for (name, instance, ensures) in [("tensor/transpose", transpose, 7 * 7), ("tensor/halo", halo, 8 * 26)] {
        let schedule = Template::from_library(name).unwrap().instantiate(&instance).unwrap();
        assert_eq!(check(&schedule).unwrap().ensures, ensures);
    }
}

#[test]
fn regions_conflict_only_where_they_share_an_element() {
    let dependencies = |first: &str, second: &str| {
        let text = format!("num_ranks 1\ninout a: f64[60, 60]\nrank 0 {{ exec f(out {first})\nexec g(in {second}) }}");
        parse(&text).totals().dependencies
    };
    assert_eq!(dependencies("a[.., 0]", "a[.., 1]"), 0);
    assert_eq!(dependencies("a[.., 0]", "a[59]"), 1);
    assert_eq!(dependencies("flat(a)[.. by 6]", "flat(a)[1.. by 4]"), 0);
    assert_eq!(dependencies("flat(a)[.. by 7]", "flat(a)[1..60 by 11]"), 1);
    assert_eq!(dependencies("flat(a)[.. by 7]", "flat(a)[1..56 by 11]"), 0);
    assert_eq!(dependencies("a[[5, 1, 3], 2..]", "a[[4, 2, 0]]"), 0);
}
