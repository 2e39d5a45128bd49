//! Every library schedule is proved.

use std::fmt::Write;

use goalc::check::{Report, check};
use goalc::lang::{Instance, library};
use goalc::schedule::{Collective, Hosts, Schedule};

use crate::{from_library, instantiate};

fn prove(name: &str, schedule: &Schedule, case: &str) -> Report {
    let report = check(schedule).unwrap_or_else(|error| panic!("{name}, {case}: {error}"));
    assert_eq!(report.warnings, [""; 0], "{name}, {case}");
    assert_eq!(report.implements.is_none(), name.starts_with("neighbour/") || name.starts_with("tensor/"), "{name}");
    let has_no_parcels =
        schedule.num_ranks() == 1 && ["tensor/multiply", "tensor/redistribute", "tensor/sum"].contains(&name);
    let claims_nothing = has_no_parcels || case.ends_with("n 0");
    assert!(!name.starts_with("tensor/") || report.ensures > 0 || claims_nothing, "{name}, {case}");
    report
}

fn uneven_counts(ranks: usize) -> Vec<i64> {
    (0..ranks as i64).map(|rank| (rank * 7 + 3) % 5).collect()
}

/// Sets those parameters that the text has.
fn instance(text: &str, hosts: Hosts, n: usize, root: usize) -> Instance {
    let counts = uneven_counts(hosts.num_ranks());
    let mut instance = Instance::new().hosts(hosts);
    for (name, value) in [("n", n.into()), ("root", root.into()), ("counts", goalc::lang::Parameter::List(counts))] {
        if text.contains(&format!("\nparam {name} =")) {
            instance = instance.define(name, value);
        }
    }
    instance
}

fn placements(name: &str, ranks: usize) -> Vec<Hosts> {
    if name.contains("two_level") {
        vec![Hosts::blocks(ranks, 1 + ranks % 4), Hosts::new((0..ranks).map(|rank| rank * rank % 7))]
    } else {
        vec![Hosts::blocks(ranks, 1)]
    }
}

fn prove_all(rank_counts: impl Iterator<Item = usize>) {
    for ranks in rank_counts {
        for (name, text) in library() {
            for hosts in placements(name, ranks) {
                // A halo's block has the cube of that many elements.
                let n = if name == "tensor/halo" { 1003 } else { 100_003 };
                let schedule = from_library(name, &instance(text, hosts, n, ranks * 2 / 3));
                let report = prove(name, &schedule, &format!("{ranks} ranks"));
                if text.contains("let rank_order = 1") {
                    assert_eq!(report.rank_order, Some(true), "{name} on {ranks} ranks");
                }
            }
        }
    }
}

#[test]
fn proved_for_1_to_33_ranks() {
    prove_all(1..=33);
}

#[test]
fn proved_for_127_and_128_ranks() {
    prove_all(127..=128);
}

#[test]
fn proved_for_every_root_and_for_fewer_elements_than_ranks() {
    for (name, text) in library() {
        for ranks in 1..=9 {
            let roots = if text.contains("param root") { ranks } else { 1 };
            for (root, n) in (0..roots).flat_map(|root| [0, 1, 5].map(|n| (root, n))) {
                for hosts in placements(name, ranks) {
                    let case = format!("{ranks} ranks, root {root}, n {n}");
                    prove(name, &from_library(name, &instance(text, hosts, n, root)), &case);
                }
            }
        }
    }
}

#[test]
fn a_chain_to_rank_0_reduces_in_rank_order() {
    let order =
        |root| check(&from_library("reduce/chain", &Instance::new().ranks(5).define("root", root))).unwrap().rank_order;
    assert_eq!((order(0), order(2)), (Some(true), Some(false)));
}

#[test]
fn the_circulant_broadcast_takes_any_number_of_blocks() {
    for (ranks, blocks) in (2..=40).flat_map(|ranks| [1, 2, 3, 7, 12].map(|blocks| (ranks, blocks))) {
        let schedule = from_library("bcast/circulant", &Instance::new().ranks(ranks).define("blocks", blocks));
        prove("bcast/circulant", &schedule, &format!("{ranks} ranks, {blocks} blocks"));
        assert_eq!(schedule.totals().messages, (ranks as u64 - 1) * blocks as u64, "each rank gets each block once");
    }
}

/// A schedule that calls `name` as MPI_IN_PLACE would.
fn in_place(name: &str) -> Option<String> {
    let folder = name.split('/').next()?;
    let (collective, sizes) = folder.strip_suffix('v').map_or((folder, "n"), |collective| (collective, "counts"));
    let own = "data[sum(counts[..r])..sum(counts[..r + 1])]";
    let rooted = "if rank == root { sum(counts) } else { counts[rank] }";
    let (length, claim, arguments) = match collective {
        "allreduce" | "scan" | "exscan" => ("n", "op", "op, src: data, dst: data".to_owned()),
        "reduce" => ("n", "op, root", "op, root, src: data, dst: data".to_owned()),
        "allgather" => ("sum(counts)", "counts", format!("src: {own}, dst: data")),
        "gather" => (rooted, "root, counts", format!("root, src: if r == root {{ {own} }} else {{ data }}, dst: data")),
        "scatter" => {
            (rooted, "root, counts", format!("root, src: data, dst: if r == root {{ {own} }} else {{ data }}"))
        }
        _ => return None,
    };
    let count = if sizes == "n" { "n" } else { "(r * 7 + 3) % 5" };
    Some(format!(
        "\nparam n = 1\nparam root = 0\nparam op = sum\nlet counts = [{count} for r in 0..num_ranks]
        inout data: f64[{length}]
        implements {collective}(data, data, {claim})
        rank r in 0..num_ranks {{ call {name}({sizes}, {arguments}) }}"
    ))
}

#[test]
fn proved_in_place() {
    for (name, text) in library().filter_map(|(name, _)| Some((name, in_place(name)?))) {
        for (ranks, n) in (1..=13).flat_map(|ranks| [(ranks, 3), (ranks, 1000)]) {
            for hosts in placements(name, ranks) {
                let schedule = instantiate(&text, &instance(&text, hosts, n, n % ranks)).unwrap();
                prove(name, &schedule, &format!("in place on {ranks} ranks, n {n}"));
            }
        }
    }
}

#[test]
fn alltoall_is_proved_with_counts_that_differ_between_ranks() {
    let text = "fn count(from, to) = (3 * from + 5 * to) % 4
        fn sent(r) = [count(r, to) for to in 0..num_ranks]
        fn received(r) = [count(from, r) for from in 0..num_ranks]
        in src: f64[sum(sent(rank))]
        out dst: f64[sum(received(rank))]
        implements alltoall(src, dst, sent(rank), received(rank))
        rank r in 0..num_ranks { CALL }";
    let graph = "neighbour/graph(sources: [s for s in 0..num_ranks], destinations: [d for d in 0..num_ranks], ";
    for (callee, ranks) in ["alltoallv/direct(", graph].into_iter().flat_map(|callee| (1..=9).map(move |p| (callee, p)))
    {
        let call = format!("call {callee}send_counts: sent(r), recv_counts: received(r), src, dst)");
        let schedule = instantiate(&text.replace("CALL", &call), &Instance::new().ranks(ranks)).unwrap();
        assert_eq!(check(&schedule).unwrap().implements, Some(Collective::Alltoall));
    }
}

#[test]
fn a_grid_tells_apart_two_faces_that_meet_one_rank() {
    let instance = Instance::new().ranks(6).define("n", 1).define("dims", vec![2, 3]).define("periodic", vec![1, 0]);
    let schedule = from_library("neighbour/grid", &instance);
    check(&schedule).unwrap();
    let first = "rank 0 {
  send src[0..1] to 3
  recv dst[0..1] from 3 tag 1
  send src[1..2] to 3 tag 1
  recv dst[1..2] from 3
  send src[3..4] to 1 tag 3
  recv dst[3..4] from 1 tag 2
}";
    assert!(schedule.to_string().contains(first), "{schedule}");
}

#[test]
fn every_file_is_built_in_and_documented() {
    let manual = std::fs::read_to_string("docs/library.md").unwrap();
    let mut missing = String::new();
    for folder in std::fs::read_dir("schedules").unwrap() {
        for file in std::fs::read_dir(folder.unwrap().path()).unwrap() {
            let path = file.unwrap().path().with_extension("");
            let name = path.strip_prefix("schedules").unwrap().to_str().unwrap();
            if !library().any(|known| known.0 == name) || !manual.contains(&format!("`{name}`")) {
                write!(missing, " {name}").unwrap();
            }
        }
    }
    assert_eq!(missing, "");
}
