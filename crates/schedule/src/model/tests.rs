//! Topologies in machine files, and the simulator on them.

use fastrand::Rng;

use super::topology::{Link, Topology};
use super::{Change, Machine, draw_network, simulate};
use crate::ir::{Builder, ElementType, Role, Schedule};
use crate::lang::{Instance, Template};
use crate::testing::random_topology;

fn machine(text: &str) -> Result<Machine, String> {
    Machine::from_table(text.parse().unwrap(), text)
}

/// Messages from a rank to a rank with their bytes, which all start at once.
fn messages(ranks: usize, messages: &[(usize, usize, u64)]) -> Schedule {
    let mut builder = Builder::new(ranks);
    let total = messages.iter().map(|message| message.2).sum();
    let source = builder.buffer("src", Role::In, ElementType::U8, |_| total);
    let target = builder.buffer("dst", Role::Scratch, ElementType::U8, |_| total);
    let mut start = 0;
    for &(from, to, bytes) in messages {
        builder.send(from, source.region(0..bytes), to, 0);
        builder.recv(to, target.region(start..start + bytes), from, 0);
        start += bytes;
    }
    builder.finish().unwrap()
}

/// Lists the best routes one by one, each as its edges.
fn listed_routes(topology: &Topology, from: u32, to: u32) -> Vec<Vec<usize>> {
    let edges = topology.edges();
    let end = |path: &Vec<usize>| path.last().map_or(from, |&edge| edges[edge].to);
    let mut paths = vec![Vec::new()];
    while !paths.iter().any(|path| end(path) == to) {
        let longer = |path: &Vec<usize>| -> Vec<Vec<usize>> {
            topology.outgoing(end(path)).map(|(edge, _)| [&path[..], &[edge as usize]].concat()).collect()
        };
        paths = paths.iter().flat_map(longer).collect();
    }
    paths.retain(|path| end(path) == to);
    let slowest = |path: &Vec<usize>| path.iter().map(|&edge| edges[edge].rate).fold(f64::INFINITY, f64::min);
    let best = paths.iter().map(slowest).fold(0.0, f64::max);
    paths.retain(|path| slowest(path) == best);
    paths
}

/// When each rank is done, by a fluid model that finds all rates anew whenever a message is through.
fn naive_times(topology: &Topology, messages: &[(usize, usize, u64)]) -> Vec<f64> {
    let edges = topology.edges();
    let routes: Vec<_> =
        messages.iter().map(|&(from, to, _)| listed_routes(topology, from as u32, to as u32)).collect();
    let share = |message: usize, edge: usize| {
        routes[message].iter().filter(|path| path.contains(&edge)).count() as f64 / routes[message].len() as f64
    };
    let mut left: Vec<f64> = messages.iter().map(|message| message.2 as f64).collect();
    let (mut now, mut times) = (0.0, vec![0.0_f64; topology.num_ranks()]);
    while left.iter().any(|&bytes| bytes > 0.0) {
        let is_ahead =
            |a: usize, b: usize| left[a] > 0.0 && (messages[a].0, messages[a].1) == (messages[b].0, messages[b].1);
        let active: Vec<_> =
            (0..left.len()).filter(|&m| left[m] > 0.0 && !(0..m).any(|other| is_ahead(other, m))).collect();
        let (mut rates, mut rising) = (vec![0.0; left.len()], active.clone());
        while !rising.is_empty() {
            let room = |edge: usize| {
                let spare = edges[edge].rate - active.iter().map(|&m| share(m, edge) * rates[m]).sum::<f64>();
                let demand: f64 = rising.iter().map(|&m| share(m, edge)).sum();
                if demand > 0.0 { spare / demand } else { f64::INFINITY }
            };
            let (step, full) =
                (0..edges.len()).map(|edge| (room(edge), edge)).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            rising.iter().for_each(|&m| rates[m] += step);
            rising.retain(|&m| share(m, full) == 0.0);
        }
        let step = active.iter().map(|&m| left[m] / rates[m]).fold(f64::INFINITY, f64::min);
        now += step;
        for m in active {
            left[m] -= step * rates[m];
            if left[m] < 1e-6 {
                left[m] = 0.0;
                let latency = |path: &Vec<usize>| path.iter().map(|&edge| edges[edge].latency).sum::<f64>();
                let (from, to, _) = messages[m];
                times[from] = times[from].max(now);
                times[to] = times[to].max(now + routes[m].iter().map(latency).fold(0.0, f64::max));
            }
        }
    }
    times
}

#[test]
fn messages_are_routed_and_share_links_as_in_a_naive_model() {
    for seed in 0..200 {
        let mut random = Rng::with_seed(seed);
        let (ranks, switches) = (random.usize(2..6), random.usize(..4));
        let topology = random_topology(&mut random, ranks, switches);
        let message = |_| {
            let from = random.usize(..ranks);
            (from, (from + random.usize(1..ranks)) % ranks, random.u64(1..1_000_000))
        };
        let sent: Vec<_> = (0..12).map(message).collect();
        let timeline = simulate(&messages(ranks, &sent), &Machine::with_topology(topology.clone())).unwrap();
        for (&found, wanted) in timeline.per_rank().iter().zip(naive_times(&topology, &sent)) {
            assert!((found as f64 - wanted).abs() <= 1.0, "seed {seed}: {found}, not {wanted}");
        }
    }
}

#[test]
fn many_connections_are_shared_almost_exactly() {
    let senders = 400;
    let topology = Topology::new((0..=senders).map(|rank| Link::new(rank, "switch", 1.0)).collect()).unwrap();
    let sent: Vec<_> = (1..=senders).map(|rank| (rank, 0, 10_000 + 7 * rank as u64)).collect();
    let exact = sent.iter().map(|message| message.2).sum::<u64>() + 2000;
    let finish = simulate(&messages(senders + 1, &sent), &Machine::with_topology(topology)).unwrap().finish();
    assert!((exact..exact + exact / 64).contains(&finish), "{finish}, not {exact}");
}

const PAIR: &str = "[topology]\nlinks = [{ ends = [0, 'a'], rate = 2 }, { ends = ['A', 1], rate = 4, latency = 500 }]";

#[test]
fn the_other_costs_add_to_those_of_the_links() {
    let finish = |costs: &str| {
        simulate(&messages(2, &[(0, 1, 8000)]), &machine(&format!("{PAIR}\n[network]\n{costs}")).unwrap())
            .unwrap()
            .finish()
    };
    assert_eq!(finish(""), 4000 + 1500);
    assert_eq!(finish("latency = 70\noverhead = 100"), 4000 + 1570 + 2 * 100);
    assert_eq!(finish("eager_limit = 100"), 4000 + 3 * 1500);
    assert_eq!(finish("gap_per_byte = 0.25"), 4000 + 1500);
    assert_eq!(finish("gap_per_byte = 1"), 8000 + 1500);
}

#[test]
fn changes_slow_what_they_name() {
    let (machine, schedule) = (machine(PAIR).unwrap(), messages(2, &[(0, 1, 8000)]));
    let finish = |change: Change| simulate(&schedule, &change.apply(&machine, 2).unwrap()).unwrap().finish();
    assert_eq!(finish(Change::Latency(3.0)), 4000 + 4500);
    assert_eq!(finish(Change::Link(["1".into(), "A".into()], 2.0)), 4000 + 1500);
    assert_eq!(finish(Change::Link(["1".into(), "a".into()], 4.0)), 8000 + 1500);
    assert_eq!(finish(Change::Rank(0, 3.0)), 12_000 + 1500);
    for wrong in [Change::Link(["0".into(), "1".into()], 2.0), Change::Rank(2, 2.0), Change::Latency(f64::NAN)] {
        assert!(wrong.apply(&machine, 2).is_err(), "{wrong}");
    }
    let work = Template::parse("work", "rank 0 { calc 100 }\nrank 1 { calc 100 }").unwrap();
    let slow = Change::Rank(1, 2.5).apply(&Machine::default(), 2).unwrap();
    assert_eq!(simulate(&work.instantiate(&Instance::new().ranks(2)).unwrap(), &slow).unwrap().per_rank(), [100, 250]);
}

#[test]
fn a_wrong_topology_is_refused_at_its_line() {
    let wrong = [
        ("{ ends = [2, 3], rate = 1 }", "no route leads from rank 0 to rank 2"),
        ("{ ends = [1, 2], rate = 1, one_way = true }", "no route leads from rank 2 to rank 0"),
        ("{ ends = [1, 3], rate = 1 }", "no link has rank 2"),
        ("{ ends = [1, 2], rate = 0 }", "must be positive"),
        ("{ ends = [1, 2], rate = nan }", "must be positive"),
        ("{ ends = [1, 2] }", "missing field `rate`"),
        ("{ ends = [1, 2], rate = 1, latency = -1 }", "a latency is"),
        ("{ ends = [1, 2], rate = 1, speed = 1 }", "unknown field `speed`"),
        ("{ ends = [1, 1], rate = 1 }", "to itself"),
        ("{ ends = [1, '2'], rate = 1 }", "has no quotes"),
        ("{ ends = [1, -2], rate = 1 }", "a rank's number"),
        ("{ ends = [0, 1, 2], rate = 1 }", "2 ends"),
        ("{ ends = [1, 9000000000], rate = 1 }", "past the limit"),
    ];
    for (link, cause) in wrong {
        let text = format!("[topology]\r\nlinks = [\r\n{{ ends = [0, 1], rate = 1 }}, # fine\r\n{link},\r\n]");
        let message = machine(&text).unwrap_err();
        assert!(message.starts_with("line 4: ") && message.contains(cause), "{link}: {message}");
    }
    let other_size = simulate(&messages(3, &[(0, 1, 8)]), &machine(PAIR).unwrap()).unwrap_err();
    assert_eq!(other_size.message(), "the machine's topology has 2 ranks, not 3");
}

#[test]
fn names_stay_text_in_files_and_pictures() {
    let name = "<a \"b\"\n'&>";
    let links = vec![Link::new(0, name, 0.1), Link { latency: 2.5, ..Link::new(1, name, 3.0) }];
    let mut written = Machine::with_topology(Topology::new(links).unwrap());
    written.network.overhead = 7.0;
    assert_eq!(machine(&written.to_toml().unwrap()).unwrap(), written);

    let schedule = messages(2, &[(0, 1, 1_000_000)]);
    let timeline = simulate(&schedule, &written).unwrap();
    let svg = draw_network(written.topology.as_ref().unwrap(), &[("one message", &schedule, &timeline)]).unwrap();
    assert!(!svg.contains("<a ") && svg.contains("0.1 GB/s: 1000000 bytes, busy 100%"), "{svg}");
    assert_eq!(svg.matches(": 0 bytes, busy 0%").count(), 2);
}
