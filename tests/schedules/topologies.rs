//! From a description of a network to schedules that run on it: through the command, and through the collectives.

use std::path::Path;
use std::process::Command;

use goalc::collective::{Call, Collectives};
use goalc::model::Machine;
use goalc::model::import::{ImportOptions, import};
use goalc::runtime::{Communicator, Options};
use goalc::schedule::Collective;
use serde_json::{Value, json};

use crate::command::{GOALC, refusal};

#[track_caller]
pub fn goalc(folder: &Path, line: &str) -> Value {
    let output = Command::new(GOALC).current_dir(folder).args(line.split(' ')).arg("--json").output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_stored_topology_opens() {
    let machine = Machine::open("tests/schedules/samples/machine-2-topology.toml").unwrap();
    let links = machine.topology.as_ref().unwrap().links();
    let shown = Vec::from_iter(links.iter().map(ToString::to_string));
    assert_eq!(shown, ["0 -- 1 at 50 GB/s", "1 -- leaf at 25 GB/s", "leaf -- 2 at 12.5 GB/s", "2 -> 0 at 10 GB/s"]);
    assert_eq!((links[0].latency, links[1].latency, machine.network.overhead), (1000.0, 500.0, 0.0));
}

#[test]
fn a_synthesised_file_checks_simulates_and_runs_as_reported() {
    let folder = tempfile::tempdir().unwrap();
    let goalc = |line| goalc(folder.path(), line);
    assert_eq!(goalc("convert torus:3x3 --rate 50 -o m.toml"), json!({ "ranks": 9, "switches": 0, "links": 18 }));
    let made = goalc("synthesize allgather --machine m.toml -D n=20000 -o s.goal");
    // Eight blocks of 160 kB enter a rank over four links.
    assert_eq!((&made["bound"], made["cut"].as_array().unwrap().len()), (&json!(8 * 160_000 / 200), 4));
    assert_eq!(goalc("simulate s.goal --machine m.toml")["finish"], made["finish"]);
    goalc("run s.goal --machine m.toml");

    let ring = goalc("simulate allgather/ring --machine m.toml -D n=20000 --scale-latency 0 --slow-rank 1=2");
    assert!(ring["unchanged"].as_u64().unwrap() > 3 * made["finish"].as_u64().unwrap());
    assert_eq!((&ring["links"][0]["rate"], &ring["links"][0]["bytes"]), (&json!(25.0), &json!(8.0 * 160_000.0)));
    let ratios = [0, 1].map(|change| ring["sensitivity"][change]["ratio"].as_f64().unwrap());
    assert!(ratios[0] < 1.0 && ratios[1] > 1.0, "{ratios:?}");

    for (line, cause) in [
        ("synthesize scan --machine m.toml", "cannot be synthesised"),
        ("synthesize bcast --machine m.toml -D root=9", "no rank 9"),
        ("synthesize bcast --machine m.toml -D op=max", "bcast takes"),
        ("simulate allgather/ring --machine m.toml --ranks 4", "has 9 ranks, not 4"),
        ("run allgather/ring --machine m.toml --ranks 4", "has 9 ranks, not 4"),
        ("convert torus:3x3 -o other.toml", "--rate link=GB/s"),
    ] {
        let message = refusal(Command::new(GOALC).current_dir(&folder).args(line.split(' ')).output().unwrap(), 2);
        assert!(message.contains(cause), "{line}: {message}");
    }
}

#[test]
fn the_collectives_use_synthesised_schedules() {
    const RANKS: usize = 4;
    let mut wiring = ImportOptions::default();
    wiring.rates.push((String::new(), 0.01));
    let mut options = Options::default();
    options.machine = Some(import("ring:4", &wiring).unwrap());
    options.timeout = Some(std::time::Duration::from_secs(120));
    let value = |rank: usize, at: usize| (rank * 1_000_003 + at * at) as i64;
    let sum = |at: usize| (0..RANKS).map(|rank| value(rank, at)).sum::<i64>();
    Communicator::threads(RANKS, &options, |world| {
        let (collectives, rank) = (Collectives::new(world), world.rank());
        for n in [1, 1001] {
            let (all, root) = (RANKS * n, 2);
            let cases: [(Collective, usize, Vec<i64>); 6] = [
                (Collective::Allgather, n, (0..all).map(|at| value(at / n, at % n)).collect()),
                (Collective::ReduceScatter, all, (0..n).map(|at| sum(rank * n + at)).collect()),
                (Collective::Allreduce, n, (0..n).map(sum).collect()),
                (Collective::Reduce, n, (0..n * usize::from(rank == root)).map(sum).collect()),
                (Collective::Alltoall, all, (0..all).map(|at| value(at / n, rank * n + at % n)).collect()),
                (Collective::Scan, n, (0..n).map(|at| (0..=rank).map(|from| value(from, at)).sum()).collect()),
            ];
            for (collective, length, wanted) in cases {
                let (src, mut dst) = (Vec::from_iter((0..length).map(|at| value(rank, at))), vec![0; wanted.len()]);
                let call = Call::new(collective, &src, &mut dst).root(root);
                if n > 1 && collective == Collective::Allgather {
                    assert!(collectives.choice(&call)?.algorithm.contains("trees"));
                }
                collectives.run(call)?;
                assert_eq!(dst, wanted, "{collective}");
            }
            let own = || Vec::from_iter((0..n).map(|at| value(rank, at)));
            let (mut summed, mut sent) = (own(), own());
            collectives.run(Call::in_place(Collective::Allreduce, &mut summed))?;
            collectives.run(Call::in_place(Collective::Bcast, &mut sent).root(root))?;
            assert_eq!((summed, sent), ((0..n).map(sum).collect(), (0..n).map(|at| value(root, at)).collect()));
        }
        Ok(())
    })
    .unwrap();
}
