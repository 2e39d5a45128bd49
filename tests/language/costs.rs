//! The cost that each library file states, against the messages of the real schedule.

use std::collections::HashMap;

use goalc::interop::to_classic;
use goalc::lang::{Instance, library};
use goalc::schedule::{ElementType, Hosts, Schedule};

use crate::{from_library, instantiate};

/// A rank, and an operation of it.
type Id = (usize, usize);

/// A schedule without data, read back from its text.
#[derive(Default)]
struct Graph {
    operations: Vec<Id>,
    awaited: HashMap<Id, Vec<Id>>,
    /// By sender, receiver and tag.
    sends: HashMap<[usize; 3], Id>,
    /// With the size.
    receives: HashMap<Id, ([usize; 3], usize)>,
}

impl Graph {
    fn of(schedule: &Schedule) -> Self {
        let (mut graph, mut rank, mut count) = (Self::default(), 0, 0);
        let number = |word: &str| word.trim_matches(char::is_alphabetic).parse::<usize>().unwrap();
        for line in to_classic(schedule, None).unwrap().to_string().lines() {
            let words: Vec<_> = line.split(": ").last().unwrap().split(' ').collect();
            let tag = || words.get(5).map_or(0, |tag| number(tag));
            match words[..] {
                ["rank", id, _] => (rank, count) = (number(id), 0),
                [later, _, earlier] => {
                    graph.awaited.entry((rank, number(later))).or_default().push((rank, number(earlier)))
                }
                ["send" | "recv" | "calc", ..] => {
                    count += 1;
                    graph.operations.push((rank, count));
                    if words[0] == "send" {
                        graph.sends.insert([rank, number(words[3]), tag()], (rank, count));
                    } else if words[0] == "recv" {
                        graph.receives.insert((rank, count), ([number(words[3]), rank, tag()], number(words[1])));
                    }
                }
                _ => {}
            }
        }
        graph
    }

    /// The most rounds, and the most bytes between hosts, on a path that ends with `id`.
    fn longest(&self, id: Id, hosts: &Hosts, known: &mut HashMap<Id, [usize; 2]>) -> [usize; 2] {
        if let Some(&longest) = known.get(&id) {
            return longest;
        }
        let mut longest = self.receives.get(&id).map_or([0, 0], |&(channel @ [from, to, _], bytes)| {
            let [rounds, chain] = self.longest(self.sends[&channel], hosts, known);
            [rounds + 1, chain + if hosts.host(from) == hosts.host(to) { 0 } else { bytes }]
        });
        for &earlier in self.awaited.get(&id).into_iter().flatten() {
            let other = self.longest(earlier, hosts, known);
            longest = [longest[0].max(other[0]), longest[1].max(other[1])];
        }
        known.insert(id, longest);
        longest
    }

    fn costs(&self, hosts: &Hosts) -> [(&'static str, usize); 4] {
        let known = &mut HashMap::new();
        let paths: Vec<_> = self.operations.iter().map(|&id| self.longest(id, hosts, known)).collect();
        let (mut messages, mut volume) = (HashMap::new(), HashMap::new());
        for &([from, to, _], bytes) in self.receives.values() {
            for (direction, rank) in [from, to].into_iter().enumerate() {
                *messages.entry((direction, rank)).or_insert(0) += 1;
                if hosts.host(from) != hosts.host(to) {
                    *volume.entry((direction, hosts.host(rank))).or_insert(0) += bytes;
                }
            }
        }
        [
            ("rounds", paths.iter().map(|path| path[0]).max()),
            ("messages", messages.into_values().max()),
            ("volume", volume.into_values().max()),
            ("chain", paths.iter().map(|path| path[1]).max()),
        ]
        .map(|(name, cost)| (name, cost.unwrap_or(0)))
    }
}

fn in_bytes(text: &str, hosts: &Hosts, n: usize) -> Instance {
    let instance = Instance::new().hosts(hosts.clone());
    let instance = if text.contains("param T") { instance.define("T", ElementType::U8) } else { instance };
    if text.contains("param n =") { instance.define("n", n) } else { instance }
}

#[test]
fn stated_costs_are_upper_bounds_and_close_for_powers_of_two() {
    let mut wrong = Vec::new();
    // No collective chooses among the schedules for tensors, so they state no costs.
    for (name, text) in library().filter(|(name, _)| !name.starts_with("tensor/")) {
        let crowds = if name.contains("two_level") { &[1, 2, 4][..] } else { &[1] };
        for (ranks, &crowd) in [1, 2, 3, 7, 16, 17].into_iter().flat_map(|ranks| crowds.iter().map(move |c| (ranks, c)))
        {
            let hosts = Hosts::blocks(ranks, crowd);
            let instance = in_bytes(text, &hosts, 1 << 20);
            for (cost, real) in Graph::of(&from_library(name, &instance)).costs(&hosts) {
                let most = if ranks == 16 { format!(" && {cost} <= ({real} * 3 + 1) / 2") } else { String::new() };
                if instantiate(&format!("{text}assert {cost} >= {real}{most}"), &instance).is_err() {
                    wrong.push(format!("{name} on {ranks} ranks, {crowd} a host: {cost} is {real}"));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_second_rank_on_each_host_adds_nothing_to_a_link() {
    let pairs = [
        ("bcast/two_level", "bcast/binomial"),
        ("bcast/two_level_chain", "bcast/chain"),
        ("allreduce/two_level", "allreduce/recursive_doubling"),
        ("allreduce/two_level_ring", "allreduce/ring"),
    ];
    for ((two_level, flat), count) in pairs.into_iter().flat_map(|pair| [(pair, 7), (pair, 8)]) {
        let volume =
            |name, hosts: Hosts| Graph::of(&from_library(name, &Instance::new().hosts(hosts.clone()))).costs(&hosts)[2];
        let alone = volume(flat, Hosts::blocks(count, 1));
        assert_eq!(volume(two_level, Hosts::blocks(2 * count, 2)), alone, "{two_level}");
        assert_eq!(volume(two_level, Hosts::new((0..2 * count).map(|rank| rank % count))), alone, "{two_level}");
    }
}
