//! The bounds against every cut of small graphs, and synthesised schedules against the bounds and the library.

use fastrand::Rng;

use super::{Effort, Request, lower_bound, search, synthesize};
use crate::ir::Collective;
use crate::lang::{Template, library};
use crate::model::import::{ImportOptions, import};
use crate::model::topology::{Link, Topology};
use crate::model::{Machine, simulate};
use crate::testing::random_topology;

/// For each set of vertices that holds some ranks and not all: its ranks as bits, and the rates out of it and into it.
fn all_cuts(topology: &Topology) -> Vec<(u32, f64, f64)> {
    let all_ranks = (1 << topology.num_ranks()) - 1;
    let rate_out_of = |set: u32| -> f64 {
        let leaving = topology.edges().iter().filter(|edge| set >> edge.from & 1 == 1 && set >> edge.to & 1 == 0);
        leaving.map(|edge| edge.rate).sum()
    };
    let sets = (0..1 << topology.vertices().len()).filter(|set| ![0, all_ranks].contains(&(set & all_ranks)));
    sets.map(|set| (set & all_ranks, rate_out_of(set), rate_out_of(!set))).collect()
}

#[test]
fn tight_bounds_are_those_of_the_tightest_cut() {
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let (ranks, switches) = (random.usize(2..7), random.usize(..4));
        let topology = random_topology(&mut random, ranks, switches);
        let (root, cuts) = (random.usize(..ranks), all_cuts(&topology));
        for collective in [Collective::Allgather, Collective::ReduceScatter, Collective::Bcast, Collective::Reduce] {
            let time = |&(set, out_of, into): &(u32, f64, f64)| match collective {
                Collective::Allgather => f64::from(set.count_ones()) / out_of,
                Collective::ReduceScatter => f64::from(set.count_ones()) / into,
                Collective::Bcast => f64::from(set >> root & 1) / out_of,
                _ => f64::from(set >> root & 1) / into,
            };
            let wanted = 8192.0 * cuts.iter().map(time).fold(0.0, f64::max);
            let bound = lower_bound(&Request { root, ..Request::new(collective) }, &topology).unwrap();
            assert!(
                (bound.time / wanted - 1.0).abs() < 1e-9,
                "seed {seed}, {collective}: {}, not {wanted}",
                bound.time
            );
        }
    }
}

#[test]
fn schedules_for_random_graphs_are_proved_and_lie_between_the_bound_and_the_library() {
    for seed in 0..36 {
        let mut random = Rng::with_seed(seed);
        let (ranks, switches) = (random.usize(2..7), random.usize(..4));
        let machine = Machine::with_topology(random_topology(&mut random, ranks, switches));
        let collective = Request::COLLECTIVES[seed as usize % Request::COLLECTIVES.len()];
        let count = [0, 1, 5, 1001, 4099, 10_007][random.usize(..6)];
        let request = Request { count, root: random.usize(..ranks), ..Request::new(collective) };
        let made = synthesize(&request, &machine).unwrap();
        assert_eq!((made.checked.implements, &made.checked.warnings[..]), (Some(collective), &[][..]));
        assert!(made.finish as f64 >= made.bound.time.floor(), "seed {seed}: {} beats {:?}", made.finish, made.bound);

        let printed = Template::parse("printed", made.schedule.to_string()).unwrap();
        let read_back = printed.instantiate(&Default::default()).unwrap();
        assert_eq!(simulate(&read_back, &machine).unwrap().finish(), made.finish, "seed {seed}");
        for (name, _) in library().filter(|(name, _)| name.starts_with(&format!("{collective}/"))) {
            let schedule = Template::from_library(name).unwrap().instantiate(&request.instance().ranks(ranks)).unwrap();
            assert!(made.finish <= simulate(&schedule, &machine).unwrap().finish(), "seed {seed}: {name} is faster");
        }
        // A design also serves other counts, down to those that leave pieces empty.
        let design = search(&request, &machine, Effort::Quick).unwrap();
        [1, 3, count + 1]
            .into_iter()
            .for_each(|count| drop(design.schedule(&Request { count, ..request.clone() }).unwrap()));
    }
}

fn ratio_to_bound(machine: &Machine, collective: Collective) -> f64 {
    let made = synthesize(&Request { count: 8_000_000, ..Request::new(collective) }, machine).unwrap();
    made.finish as f64 / made.bound.time
}

#[test]
fn large_blocks_come_close_to_the_bound() {
    for form in ["torus:3x3", "mesh:2x4", "dragonfly:3x2x1"] {
        let options = ImportOptions { rates: vec![(String::new(), 25.0)], ..Default::default() };
        let machine = import(form, &options).unwrap();
        for collective in [Collective::Allgather, Collective::ReduceScatter, Collective::Bcast] {
            let ratio = ratio_to_bound(&machine, collective);
            assert!(ratio < 1.06, "{form}, {collective}: {ratio}");
        }
    }
}

#[test]
fn the_library_is_proved_on_scattered_ranks() {
    let mut links: Vec<_> = (0..7).map(|rank| Link::new(rank, ["even", "odd"][rank % 2], 10.0)).collect();
    links.push(Link::new("even", "odd", 10.0));
    let topology = Topology::new(links).unwrap();
    let arrangement = super::library::Arrangement::by_wiring(&topology);
    assert_eq!(arrangement.order, [0, 2, 4, 6, 1, 3, 5]);
    for &collective in Request::COLLECTIVES {
        for (name, _) in library().filter(|(name, _)| name.starts_with(&format!("{collective}/"))) {
            let request = Request { count: 5, root: 3, ..Request::new(collective) };
            let report = crate::check::check(&arrangement.instantiate(name, &request).unwrap()).unwrap();
            assert_eq!(report.implements, Some(collective), "{name}");
        }
    }
    assert!(ratio_to_bound(&Machine::with_topology(topology), Collective::Allgather) < 1.01);
}

#[test]
#[ignore = "needs the corpus"]
fn the_bounds_of_the_corpus_are_its_table() {
    let folder = std::path::Path::new(&std::env::var_os("GOALC_CORPUS").unwrap()).join("topologies");
    let table = std::fs::read_to_string(folder.join("bounds.tsv")).unwrap();
    assert!(table.lines().count() > 1);
    for row in table.lines().skip(1).map(|line| Vec::from_iter(line.split('\t'))) {
        let topology = Machine::open(folder.join(row[0])).unwrap().topology.unwrap();
        for (collective, blocks, column) in
            [(Collective::Allgather, topology.num_ranks(), 4), (Collective::Bcast, 1, 5)]
        {
            let request = Request::new(collective);
            let per_gigabyte =
                1e3 * lower_bound(&request, &topology).unwrap().time / (request.bytes() * blocks as u64) as f64;
            assert!((per_gigabyte - row[column].parse::<f64>().unwrap()).abs() < 1e-5, "{row:?}: {per_gigabyte}");
        }
    }
}
