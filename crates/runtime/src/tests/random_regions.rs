//! Random schedules on regions with axes, steps, lists and permutations. The interpreter lists each region's addresses
//! as it writes the region's text, so it shares nothing with the compiler.

use std::collections::HashSet;
use std::fmt::Write;
use std::ops::Range;

use fastrand::Rng;

use super::random::{Case, bits, blend, indices, kernel};

const BUFFERS: [&str; 4] = ["a", "b", "c", "t"];
const IN: usize = 0;
const OUT: usize = 2;
const SCRATCH: usize = 3;

#[derive(Clone)]
struct Region {
    buffer: usize,
    text: String,
    addresses: Vec<usize>,
}

impl Region {
    fn overlaps(&self, other: &Self) -> bool {
        let own: HashSet<_> = self.addresses.iter().collect();
        self.buffer == other.buffer && other.addresses.iter().any(|address| own.contains(address))
    }
}

struct Writer {
    rng: Rng,
    /// Of each of a buffer's three axes.
    extent: usize,
    blocks: Vec<String>,
    memory: Vec<[Vec<f64>; 4]>,
    is_written: Vec<[Vec<bool>; 4]>,
    seen: Vec<u64>,
}

impl Case {
    pub fn with_regions(seed: u64, ranks: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let extent = [3, 4, 6, 8, 9][rng.usize(0..5)];
        let len = extent * extent * extent;
        let mut buffer = || (0..len).map(|_| 2.0 * rng.f64() - 1.0).collect();
        let inputs: Vec<[Vec<f64>; 4]> = (0..ranks).map(|_| std::array::from_fn(|_| buffer())).collect();
        let is_written = vec![[true, true, false, false].map(|is_input| vec![is_input; len]); ranks];
        let (blocks, seen) = (vec![String::new(); ranks], vec![0; ranks]);
        let mut writer = Writer { rng, extent, blocks, memory: inputs.clone(), is_written, seen };
        let has_kernels = writer.rng.f64() < 0.4;
        match writer.rng.u8(..6) {
            0 => writer.broadcast(0..1, [extent; 3]),
            1 => writer.broadcast(0..ranks, [1, 2, 2]),
            2 => writer.stream(),
            _ => {}
        }
        (0..writer.rng.usize(1..2 * ranks + 4)).for_each(|_| writer.act(has_kernels));

        let mut text = format!("num_ranks {ranks}\n");
        for (role, name) in ["in", "inout", "out", "scratch"].into_iter().zip(BUFFERS) {
            writeln!(text, "{role} {name}: f64[{extent}, {extent}, {extent}]").unwrap();
        }
        writer.blocks.iter().enumerate().for_each(|(rank, block)| write!(text, "rank {rank} {{\n{block}}}\n").unwrap());
        let outcome = |(memory, seen): (&[Vec<f64>; 4], u64)| (bits(&memory[1]), bits(&memory[2]), seen);
        Self { text, expected: writer.memory.iter().zip(writer.seen).map(outcome).collect(), inputs }
    }
}

impl Writer {
    /// A subscript that keeps its axis, and its positions.
    fn subscript(&mut self, count: usize, extent: usize, may_repeat: bool) -> (String, Vec<usize>) {
        let rng = &mut self.rng;
        if rng.u8(..5) == 0 {
            let mut list: Vec<usize> = (0..extent).rev().collect();
            match rng.u8(..3) {
                0 => {}
                1 if may_repeat => list.iter_mut().for_each(|position| *position = rng.usize(..extent)),
                _ => rng.shuffle(&mut list),
            }
            return (format!("{:?}", &list[..count]), list[..count].to_vec());
        }
        let step = if count > 1 && rng.bool() { rng.usize(1..=(extent - 1) / (count - 1)) } else { 1 };
        let start = rng.usize(0..extent - (count - 1) * step);
        let end = start + (count - 1) * step + 1;
        (format!("{start}..{end} by {step}"), (start..end).step_by(step).collect())
    }

    fn region(&mut self, buffer: usize, mut counts: [usize; 3], may_repeat: bool) -> Region {
        let (name, extent, len) = (BUFFERS[buffer], self.extent, counts.iter().product());
        if self.rng.u8(..4) == 0 {
            let (subscript, addresses) = self.subscript(len, extent.pow(3), may_repeat);
            return Region { buffer, text: format!("flat({name})[{subscript}]"), addresses };
        }
        self.rng.shuffle(&mut counts);
        let [(x, xs), (y, ys), (z, zs)] = counts.map(|count| self.subscript(count, extent, may_repeat));
        let mut order = [0, 1, 2];
        if self.rng.bool() {
            self.rng.shuffle(&mut order);
        }
        let address = |permuted: [usize; 3]| {
            let mut index = [0; 3];
            order.into_iter().zip(permuted).for_each(|(axis, position)| index[axis] = position);
            (xs[index[0]] * extent + ys[index[1]]) * extent + zs[index[2]]
        };
        let addresses = indices(&order.map(|axis| counts[axis])).map(address).collect();
        Region { buffer, text: format!("permute({name}[{x}, {y}, {z}], {order:?})"), addresses }
    }

    fn source(&mut self, rank: usize, counts: [usize; 3]) -> Region {
        loop {
            let buffer = self.rng.usize(IN..4);
            let region = self.region(buffer, counts, true);
            if region.addresses.iter().all(|&address| self.is_written[rank][buffer][address]) {
                return region;
            }
        }
    }

    /// Somewhere apart from each source.
    fn target(&mut self, sources: &[&Region], counts: [usize; 3]) -> Region {
        loop {
            let buffer = if self.rng.u8(..4) == 0 { SCRATCH } else { self.rng.usize(IN + 1..4) };
            let region = self.region(buffer, counts, false);
            if !sources.iter().any(|source| source.overlaps(&region)) {
                return region;
            }
        }
    }

    fn read(&self, rank: usize, region: &Region) -> Vec<f64> {
        region.addresses.iter().map(|&address| self.memory[rank][region.buffer][address]).collect()
    }

    fn write(&mut self, rank: usize, region: &Region, values: Vec<f64>) {
        for (&address, value) in region.addresses.iter().zip(values) {
            self.memory[rank][region.buffer][address] = value;
            self.is_written[rank][region.buffer][address] = true;
        }
    }

    fn emit(&mut self, rank: usize, statement: String) {
        writeln!(self.blocks[rank], "{statement}").unwrap();
    }

    /// Sends a region in one or more parts, and returns where it arrives.
    fn transfer(&mut self, (from, source): (usize, &Region), to: usize, counts: [usize; 3]) -> Region {
        let (target, parts) = (self.target(&[source], counts), [1, 1, 2, 3][self.rng.usize(..4)]);
        for part in 0..parts {
            self.emit(from, format!("send {}.part({part}, {parts}) to {to}", source.text));
            self.emit(to, format!("recv {}.part({part}, {parts}) from {from}", target.text));
        }
        self.write(to, &target, self.read(from, source));
        target
    }

    /// Some ranks each send one region to all others, which gives work to the passes that reroute.
    fn broadcast(&mut self, senders: Range<usize>, counts: [usize; 3]) {
        for from in senders {
            let source = self.region(IN, counts, true);
            for to in (0..self.blocks.len()).filter(|&to| to != from) {
                self.transfer((from, &source), to, counts);
            }
        }
    }

    /// One region of scratch takes message after message for a slow kernel, which calls for double buffering.
    fn stream(&mut self) {
        let (counts, last) = ([self.extent, 2, 2], self.blocks.len() - 1);
        let arriving = self.region(SCRATCH, counts, false);
        for _ in 0..4 {
            let (source, target) = (self.region(IN, counts, true), self.region(OUT, counts, false));
            self.emit(0, format!("send {} to {last}", source.text));
            self.emit(last, format!("recv {} from 0", arriving.text));
            self.write(last, &arriving, self.read(0, &source));
            self.reverse(last, &arriving, &target, " cost 20000");
        }
    }

    fn reverse(&mut self, rank: usize, source: &Region, target: &Region, cost: &str) {
        let mut result = vec![0.0; source.addresses.len()];
        self.emit(rank, format!("exec reverse(in {}, out {}){cost}", source.text, target.text));
        kernel(&self.read(rank, source), &mut result, &mut self.seen[rank]);
        self.write(rank, target, result);
    }

    fn act(&mut self, has_kernels: bool) {
        let ranks = self.blocks.len();
        let counts =
            [(); 3].map(|()| if self.rng.u8(..3) == 0 { self.extent } else { self.rng.usize(1..=self.extent) });
        let owner = self.rng.usize(..ranks);
        let mut rank = owner;
        let first = self.source(rank, counts);
        let (mut data, mut is_unchanged) = (first.clone(), first.buffer == IN);
        for _ in 0..self.rng.usize(1..4) {
            let kind = self.rng.usize(0..if has_kernels { 7 } else { 6 });
            is_unchanged &= kind < 4;
            data = match kind {
                0..3 => {
                    let from = std::mem::replace(&mut rank, self.rng.usize(..ranks));
                    self.transfer((from, &data), rank, counts)
                }
                3 => {
                    let target = self.target(&[&data], counts);
                    self.emit(rank, format!("copy {} to {}", data.text, target.text));
                    self.write(rank, &target, self.read(rank, &data));
                    target
                }
                4 | 5 => {
                    let other = self.source(rank, counts);
                    let is_distinct = HashSet::<&usize>::from_iter(&other.addresses).len() == other.addresses.len();
                    let is_in_place = other.buffer != IN && is_distinct && !other.overlaps(&data);
                    let target = if is_in_place { other.clone() } else { self.target(&[&data, &other], counts) };
                    let (name, op): (_, fn(f64, f64) -> f64) =
                        if kind == 4 { ("sum", |a, b| a + b) } else { ("blend", blend) };
                    self.emit(rank, format!("reduce {name} {}, {} into {}", other.text, data.text, target.text));
                    let operands = self.read(rank, &other).into_iter().zip(self.read(rank, &data));
                    self.write(rank, &target, operands.map(|(a, b)| op(a, b)).collect());
                    target
                }
                _ => {
                    let target = self.target(&[&data], counts);
                    self.reverse(rank, &data, &target, "");
                    target
                }
            };
            if is_unchanged {
                self.emit(rank, format!("ensure {} == {} of {owner}", data.text, first.text));
            }
        }
    }
}
