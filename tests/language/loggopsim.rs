//! The LogGOPS model, against LogGOPSim's results and against a plain reading of its rules.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;
use std::num::Wrapping;

use goalc::lang::{Instance, Template};
use goalc::model::LogGops;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::corpus_folder::corpus;
use crate::instantiate;

fn model([latency, overhead, gap, gap_per_byte, overhead_per_byte, eager_limit]: [u64; 6]) -> LogGops {
    LogGops { latency, overhead, gap, gap_per_byte, overhead_per_byte, eager_limit }
}

fn simulate(text: &str) -> goalc::Result<Vec<u64>> {
    LogGops::default().simulate(&instantiate(text, &Instance::new())?)
}

#[test]
#[ignore = "needs the corpus"]
fn every_rank_of_the_corpus_finishes_when_it_does_in_loggopsim() {
    let folder = corpus("goal");
    let table = std::fs::read_to_string(folder.join("expected.tsv")).unwrap();
    for row in table.lines().skip(1) {
        let cells: Vec<_> = row.split('\t').collect();
        let model = model(std::array::from_fn(|column| cells[1 + column].parse().unwrap()));
        let schedule = Template::open(folder.join(cells[0])).unwrap().instantiate(&Instance::new()).unwrap();
        let expected: Vec<u64> = cells[8].split(',').map(|time| time.parse().unwrap()).collect();
        assert_eq!(model.simulate(&schedule).unwrap(), expected, "{row}");
        assert_eq!(model.timeline(&schedule).unwrap().per_rank(), expected, "{row}");
    }
    assert!(table.lines().count() > 180);
}

#[test]
fn a_file_that_is_parsed_in_pieces_gives_the_same_time() {
    let (ranks, rounds) = (4096, 12);
    let mut text = format!("num_ranks {ranks}\n");
    for rank in 0..ranks {
        writeln!(text, "rank {rank} {{").unwrap();
        for k in 0..rounds {
            writeln!(text, "l{}: send 1024b to {} tag 0", 2 * k + 1, (rank + (1 << k)) % ranks).unwrap();
            if k > 0 {
                writeln!(text, "l{} requires l{}", 2 * k + 1, 2 * k).unwrap();
            }
            writeln!(text, "l{}: recv 1024b from {} tag 0", 2 * k + 2, (rank + ranks - (1 << k)) % ranks).unwrap();
        }
        text += "}\n";
    }
    assert_eq!(simulate(&text).unwrap(), vec![rounds * (2 * 1500 + 2500 + 1023 * 6); ranks as usize]);
}

#[test]
fn stranded_operations_are_errors() {
    let message = |body| simulate(&format!("num_ranks 1\nrank 0 {{\n{body}\n}}")).unwrap_err().message().to_owned();
    assert!(message("send 8b to 0").contains("no receive takes this message"));
    assert!(
        message("a: recv 8b from 0\nb: send 8b to 0\nb requires a").contains("2 of the operations: no message comes")
    );
    assert!(message("a: calc 1\nb: calc 1\na requires b\nb requires a").contains("cycle"));
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Send,
    Recv,
    Calc,
}

#[derive(Debug, Clone)]
struct Op {
    kind: Kind,
    rank: usize,
    peer: Option<usize>,
    tag: Option<u8>,
    size: u64,
    cpu: usize,
    nic: usize,
    /// An earlier operation of the rank, and whether its start is enough.
    after: Option<(usize, bool)>,
}

const RANKS: usize = 3;

fn operations() -> impl Strategy<Value = Vec<Op>> {
    let size = prop::sample::select(vec![0, 0, 1, 8, 100, 3000]);
    let step = ([0..RANKS, 0..RANKS, 0..2, 0..2, 0..2, 0..5], size, 0..3_u8, [0..300_usize, 0..300]);
    (prop::collection::vec(step, 1..250), 0..8_u8).prop_map(|(steps, wild)| {
        let mut ops: Vec<Op> = Vec::new();
        for ([from, to, cpu, other_cpu, nic, choice], size, tag, draws) in steps {
            let kind = if choice == 0 { Kind::Calc } else { Kind::Send };
            let send = Op {
                kind,
                rank: from,
                peer: Some(to),
                tag: (wild & 1 == 0).then_some(tag),
                size,
                cpu,
                nic,
                after: None,
            };
            let (peer, tag) = ((wild & 2 == 0).then_some(from), (wild & 4 == 0).then_some(tag));
            let recv = (kind == Kind::Send).then(|| Op {
                kind: Kind::Recv,
                rank: to,
                peer,
                tag,
                cpu: other_cpu,
                ..send.clone()
            });
            let before = ops.len();
            for (op, draw) in [send].into_iter().chain(recv).zip(draws) {
                let earlier = (0..before).rev().filter(|&earlier| ops[earlier].rank == op.rank).nth(draw);
                ops.push(Op { after: earlier.map(|earlier| (earlier, draw % 2 == 0)), ..op });
            }
        }
        ops
    })
}

fn text(ops: &[Op]) -> String {
    let mut text = format!("num_ranks {RANKS}\n");
    for rank in 0..RANKS {
        writeln!(text, "rank {rank} {{").unwrap();
        for (id, Op { kind, peer, tag, size, cpu, nic, after, .. }) in
            ops.iter().enumerate().filter(|op| op.1.rank == rank)
        {
            let rest =
                format!("{} tag {} cpu {cpu} nic {nic}", peer.map_or(-1, |p| p as i32), tag.map_or(-1, i32::from));
            match kind {
                Kind::Send => writeln!(text, "l{id}: send {size}b to {rest}"),
                Kind::Recv => writeln!(text, "l{id}: recv {size}b from {rest}"),
                Kind::Calc => writeln!(text, "l{id}: calc {size} cpu {cpu}"),
            }
            .unwrap();
            if let Some((earlier, on_start)) = after {
                writeln!(text, "l{id} {}requires l{earlier}", if *on_start { "i" } else { "" }).unwrap();
            }
        }
        text += "}\n";
    }
    text
}

/// The rules with nothing clever: lists are searched, and events are postponed one by one.
fn plainly(ops: &[Op], parameters: [u64; 6]) -> Option<Vec<u64>> {
    let [latency, o, g, big_g, big_o, eager] = parameters.map(Wrapping);
    let [mut cpu, mut tx, mut rx] = [[[Wrapping(0_u64); 2]; RANKS]; 3];
    let (mut posted, mut early) = (Vec::new(), Vec::new());
    let (mut queue, mut tickets) = (BinaryHeap::new(), 0..);
    let mut ready: Vec<_> = (0..ops.len()).filter(|&id| ops[id].after.is_none()).collect();
    let mut released = vec![false; ops.len()];
    let waiting = |id, on_start| (0..ops.len()).filter(move |&later| ops[later].after == Some((id, on_start)));
    let matches = |send: &Op, recv: &Op| {
        let tags = send.tag.zip(recv.tag).is_none_or(|(a, b)| a == b);
        send.peer == Some(recv.rank) && recv.peer.is_none_or(|source| source == send.rank) && tags
    };
    loop {
        ready.retain(|&id| !std::mem::replace(&mut released[id], true));
        ready.sort_by_key(|&id| (ops[id].rank, ops[id].kind));
        for (id, op) in ready.drain(..).map(|id| (id, &ops[id])) {
            let port = if op.kind == Kind::Send { tx[op.rank][op.nic] } else { Wrapping(0) };
            queue.push(Reverse((cpu[op.rank][op.cpu].max(port), tickets.next(), id, false)));
        }
        let Some(Reverse((t, ticket, id, is_arrival))) = queue.pop() else { break };
        let op @ &Op { cpu: c, nic: k, .. } = &ops[id];
        let (r, n) = (if is_arrival { op.peer? } else { op.rank }, Wrapping(op.size) - Wrapping(1));
        let free = match op.kind {
            Kind::Send => cpu[r][c].max(if is_arrival { rx[r][k] } else { tx[r][k] }),
            Kind::Recv => t,
            Kind::Calc => cpu[r][c],
        };
        if free > t {
            queue.push(Reverse((free, ticket, id, is_arrival)));
            continue;
        }
        ready.extend(waiting(id, true).filter(|_| !is_arrival));
        let mut pair = None;
        match op.kind {
            Kind::Calc => {
                cpu[r][c] = t + Wrapping(op.size);
                ready.extend(waiting(id, false));
            }
            Kind::Send if !is_arrival => {
                (cpu[r][c], tx[r][k]) = (t + o + n * big_o, t + g + n * big_g);
                queue.push(Reverse((t + o + latency, tickets.next(), id, true)));
                ready.extend(waiting(id, false).filter(|_| op.size <= eager.0));
            }
            Kind::Send => {
                (cpu[r][c], rx[r][k]) = (t + o + (n * big_o).max(n * big_g), t + g + n * big_g);
                match posted.iter().position(|&recv: &usize| matches(op, &ops[recv])) {
                    Some(at) => pair = Some((id, posted.remove(at))),
                    None => early.push(id),
                }
            }
            Kind::Recv => match early.iter().position(|&send: &usize| matches(&ops[send], op)) {
                Some(at) => pair = Some((early.remove(at), id)),
                None => posted.push(id),
            },
        }
        if let Some((send, recv)) = pair {
            if op.size > eager.0 {
                let sender = ops[send].rank;
                (cpu[sender][c], tx[sender][k]) = (cpu[sender][c].max(t), tx[sender][k].max(t));
                ready.extend(waiting(send, false));
            }
            ready.extend(waiting(recv, false));
        }
    }
    (posted.is_empty() && early.is_empty()).then(|| cpu.iter().map(|clocks| clocks[0].max(clocks[1]).0).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// Small overheads let empty messages set clocks back.
    #[test]
    fn waiting_in_line_and_hashed_mailboxes_change_nothing(
        ops in operations(),
        parameters in [0..3000_u64, 0..12, 0..12, 0..8, 0..8, 0..6000],
    ) {
        let schedule = instantiate(&text(&ops), &Instance::new()).unwrap();
        prop_assert_eq!(model(parameters).simulate(&schedule).ok(), plainly(&ops, parameters));
    }
}
