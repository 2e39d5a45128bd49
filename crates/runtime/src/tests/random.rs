//! Valid schedules made from a random sequential history, whose results a plain interpreter finds as it goes.

use std::fmt::Write;

use fastrand::Rng;
use goalc_base::Result;

use crate::{Arguments, Bind, Plan};

const BUFFERS: [&str; 4] = ["a", "b", "c", "t"];
const IN: usize = 0;
const SCRATCH: usize = 3;
/// A buffer is this many cells, and a cell is `scale` elements.
const CELLS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
struct Cells {
    buffer: usize,
    start: usize,
    len: usize,
}

impl Cells {
    fn overlaps(self, other: Self) -> bool {
        self.buffer == other.buffer && self.start < other.start + other.len && other.start < self.start + self.len
    }
}

type Op = fn(f64, f64) -> f64;

/// The bits of `b` and `c`, and of what the kernel saw.
pub type Outcome = (Vec<u64>, Vec<u64>, u64);

pub struct Case {
    pub text: String,
    pub expected: Vec<Outcome>,
    pub inputs: Vec<[Vec<f64>; 4]>,
}

struct Writer {
    rng: Rng,
    scale: usize,
    blocks: Vec<String>,
    labels: Vec<usize>,
    memory: Vec<[Vec<f64>; 4]>,
    is_written: Vec<[[bool; CELLS]; 4]>,
    seen: Vec<u64>,
    signals: u32,
}

pub fn kernel(input: &[f64], output: &mut [f64], seen: &mut u64) {
    *seen = input.iter().fold(*seen, |sum, value| sum.wrapping_add(value.to_bits()));
    output.iter_mut().zip(input.iter().rev()).for_each(|(to, from)| *to = from * 0.75);
}

/// Every index of an array with three axes, in row-major order.
pub fn indices(shape: &[usize]) -> impl Iterator<Item = [usize; 3]> + use<> {
    let [x, y, z] = [shape[0], shape[1], shape[2]];
    (0..x * y * z).map(move |at| [at / (y * z), at / z % y, at % z])
}

/// Neither commutative nor associative, so that any change of operands shows.
pub fn blend(a: f64, b: f64) -> f64 {
    0.25 * a + 0.5 * b
}

impl Case {
    pub fn new(seed: u64, ranks: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scale = [1, 1, 3, 200, 1500][rng.usize(0..5)];
        let mut buffer = || (0..CELLS * scale).map(|_| 2.0 * rng.f64() - 1.0).collect();
        let inputs: Vec<[Vec<f64>; 4]> = (0..ranks).map(|_| std::array::from_fn(|_| buffer())).collect();
        let is_written = vec![[true, true, false, false].map(|is_input| [is_input; CELLS]); ranks];
        let (blocks, labels, seen) = (vec![String::new(); ranks], vec![0; ranks], vec![0; ranks]);
        let mut writer = Writer { rng, scale, blocks, labels, memory: inputs.clone(), is_written, seen, signals: 0 };
        let has_effects = writer.rng.f64() < 0.4;
        (0..writer.rng.usize(0..12 * ranks + 12)).for_each(|_| writer.act(has_effects));

        let n = CELLS * scale;
        let mut text =
            format!("num_ranks {ranks}\nin a: f64[{n}]\ninout b: f64[{n}]\nout c: f64[{n}]\nscratch t: f64[{n}]\n");
        writer.blocks.iter().enumerate().for_each(|(rank, block)| write!(text, "rank {rank} {{\n{block}}}\n").unwrap());
        let outcome = |(memory, seen): (&[Vec<f64>; 4], u64)| (bits(&memory[1]), bits(&memory[2]), seen);
        Self { text, expected: writer.memory.iter().zip(writer.seen).map(outcome).collect(), inputs }
    }

    pub fn run(&self, plan: &Plan, rank: usize) -> Result<Outcome> {
        let ([a, mut b, mut c, _], mut seen) = (self.inputs[rank].clone(), 0);
        let mut reverse = |arguments: &mut Arguments| {
            if arguments.shape(0)?.len() == 3 && arguments.shape(1)?.len() == 3 {
                let (input, mut output) = (arguments.input_array::<f64>(0)?, arguments.output_array::<f64>(1)?);
                let values: Vec<f64> = indices(input.shape()).map(|index| input[index]).collect();
                let mut result = vec![0.0; values.len()];
                kernel(&values, &mut result, &mut seen);
                indices(arguments.shape(1)?).zip(result).for_each(|(index, value)| output[index] = value);
            } else {
                kernel(arguments.input(0)?, arguments.output(1)?, &mut seen);
            }
            arguments.progress()
        };
        let buffers = [Bind::input("a", &a), Bind::output("b", &mut b), Bind::output("c", &mut c)];
        plan.run(buffers.into_iter().chain([Bind::kernel("reverse", &mut reverse), Bind::reduction("blend", &blend)]))?;
        Ok((bits(&b), bits(&c), seen))
    }
}

pub fn bits(values: &[f64]) -> Vec<u64> {
    values.iter().map(|value| value.to_bits()).collect()
}

impl Writer {
    fn cells(&mut self, len: usize, first_buffer: usize) -> Cells {
        Cells { buffer: self.rng.usize(first_buffer..4), start: self.rng.usize(0..=CELLS - len), len }
    }

    fn source(&mut self, rank: usize, len: usize) -> Cells {
        loop {
            let cells = self.cells(len, IN);
            if self.is_written[rank][cells.buffer][cells.start..][..len].iter().all(|&is_written| is_written) {
                return cells;
            }
        }
    }

    /// Somewhere identical to, or apart from, each source.
    fn target(&mut self, sources: &[Cells], may_coincide: bool) -> Cells {
        loop {
            let cells = if self.rng.f64() < 0.3 {
                Cells { buffer: SCRATCH, ..sources[0] }
            } else {
                self.cells(sources[0].len, IN + 1)
            };
            if sources.iter().all(|&source| !source.overlaps(cells) || may_coincide && source == cells) {
                return cells;
            }
        }
    }

    fn show(&self, cells: Cells) -> String {
        format!("{}[{}..{}]", BUFFERS[cells.buffer], cells.start * self.scale, (cells.start + cells.len) * self.scale)
    }

    fn read(&self, rank: usize, cells: Cells) -> Vec<f64> {
        self.memory[rank][cells.buffer][cells.start * self.scale..][..cells.len * self.scale].to_vec()
    }

    fn write(&mut self, rank: usize, cells: Cells, values: &[f64]) {
        self.memory[rank][cells.buffer][cells.start * self.scale..][..values.len()].copy_from_slice(values);
        self.is_written[rank][cells.buffer][cells.start..][..cells.len].fill(true);
    }

    /// It may depend on any operation but the last, which could be its own send.
    fn emit(&mut self, rank: usize, statement: &str) {
        let label = self.labels[rank];
        self.labels[rank] += 1;
        writeln!(self.blocks[rank], "l{label}: {statement}").unwrap();
        if label > 1 && self.rng.f64() < 0.12 {
            let relation = ["requires", "irequires"][self.rng.usize(0..2)];
            writeln!(self.blocks[rank], "l{label} {relation} l{}", self.rng.usize(0..label - 1)).unwrap();
        }
    }

    fn transfer(&mut self, (from, source): (usize, Cells), (to, target): (usize, Cells)) {
        let tag = self.rng.usize(0..2);
        self.emit(from, &format!("send {} to {to} tag {tag}", self.show(source)));
        self.emit(to, &format!("recv {} from {from} tag {tag}", self.show(target)));
        self.write(to, target, &self.read(from, source));
    }

    fn copy(&mut self, rank: usize, source: Cells) {
        let target = self.target(&[source], true);
        self.emit(rank, &format!("copy {} to {}", self.show(source), self.show(target)));
        self.write(rank, target, &self.read(rank, source));
    }

    fn reduce(&mut self, rank: usize, first: Cells) {
        let mut operands = [first, self.source(rank, first.len)];
        operands.rotate_left(self.rng.usize(0..2));
        let is_in_place = first.buffer != IN && !operands[0].overlaps(operands[1]) && self.rng.f64() < 0.4;
        let target = if is_in_place { first } else { self.target(&operands, true) };
        let ops: [(&str, Op); 4] = [("sum", |a, b| a + b), ("prod", |a, b| a * b), ("max", f64::max), ("blend", blend)];
        let (name, op) = ops[self.rng.usize(0..4)];
        self.emit(
            rank,
            &format!("reduce {name} {}, {} into {}", self.show(operands[0]), self.show(operands[1]), self.show(target)),
        );
        let result: Vec<_> =
            self.read(rank, operands[0]).into_iter().zip(self.read(rank, operands[1])).map(|(a, b)| op(a, b)).collect();
        self.write(rank, target, &result);
    }

    fn act(&mut self, has_effects: bool) {
        let [rank, peer] = [(); 2].map(|()| self.rng.usize(0..self.blocks.len()));
        let len = self.rng.usize(0..5);
        let source = self.source(rank, len);
        match self.rng.usize(0..if has_effects { 11 } else { 8 }) {
            kind @ 0..4 => {
                let target = self.target(&[source], false);
                self.transfer((rank, source), (peer, target));
                match kind {
                    0 => self.reduce(peer, target),
                    1 => self.copy(peer, target),
                    _ => {}
                }
            }
            4 => {
                let (target, is_reversed) = (self.target(&[source], false), self.rng.bool());
                let cell = |cells: Cells, at: usize| Cells { start: cells.start + at, len: 1, ..cells };
                (0..len).for_each(|at| {
                    self.transfer(
                        (rank, cell(source, at)),
                        (peer, cell(target, if is_reversed { len - 1 - at } else { at })),
                    )
                });
            }
            5 | 6 => self.copy(rank, source),
            7 => self.reduce(rank, source),
            8 => {
                let (target, mut result) = (self.target(&[source], true), vec![0.0; len * self.scale]);
                self.emit(rank, &format!("exec reverse(in {}, out {})", self.show(source), self.show(target)));
                kernel(&self.read(rank, source), &mut result, &mut self.seen[rank]);
                self.write(rank, target, &result);
            }
            9 => {
                self.signals += 1;
                self.emit(rank, &format!("send {}b to {peer} tag {}", len * 100, self.signals));
                self.emit(peer, &format!("recv {}b from {rank} tag {}", len * 100, self.signals));
            }
            _ => self.emit(rank, "calc 100"),
        }
    }
}
