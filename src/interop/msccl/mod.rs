//! Importing the XML schedules of MSCCL, Microsoft's collective library for GPUs.

mod order;
mod read;

use std::sync::Arc;

use goalc_base::diagnostic::Source;
use goalc_base::{Error, Result};
use goalc_schedule::ir::Collective;
use goalc_schedule::lang::{Instance, Template};

use read::{Algorithm, Block, Place, Step, error};

/// Elements in a chunk, unless `n` is given.
const DEFAULT_CHUNK: u64 = 256;

/// Translates an MSCCL schedule to GOAL text, with the parameters `n`, `T` and `op`, and checks and proves the result.
/// Diagnostics call the XML `name`.
pub fn import_msccl(name: &str, xml: &str) -> Result<String> {
    let source = &Source::new(name, xml);
    let algorithm = &read::algorithm(source)?;
    let steps = order::steps(source, algorithm)?;
    let translate = |buffers_sends| -> Result<String> {
        let goal = Writer::new(source, algorithm, buffers_sends)?.write(&steps)?;
        let template = Template::parse(&format!("{name} as GOAL"), goal.clone())?;
        goalc_schedule::check::check(&template.instantiate(&Instance::new())?)?;
        Ok(goal)
    };
    // MSCCL buffers its sends. Few schedules rely on that, so the copies are made only for those.
    translate(false).or_else(|_| translate(true))
}

struct Writer<'a> {
    source: &'a Arc<Source>,
    algorithm: &'a Algorithm,
    collective: Option<Collective>,
    /// Chunks in `i`, `o` and `s`, on the GPU that has most.
    chunks: [u64; 3],
    /// Chunks in MPI's count.
    unit: u64,
    buffers_sends: bool,
    /// Chunks of `relay` that the current rank has taken.
    relayed: u64,
    lines: Vec<String>,
}

fn region(buffer: &str, first: u64, count: u64) -> String {
    format!("chunks({buffer}, {first}, {count})")
}

impl<'a> Writer<'a> {
    fn new(source: &'a Arc<Source>, algorithm: &'a Algorithm, buffers_sends: bool) -> Result<Self> {
        let collective = match algorithm.collective.to_lowercase().replace('_', "").as_str() {
            "allreduce" => Some(Collective::Allreduce),
            "allgather" => Some(Collective::Allgather),
            "alltoall" => Some(Collective::Alltoall),
            "reducescatter" => Some(Collective::ReduceScatter),
            "custom" => None,
            other => {
                let known = "allreduce, allgather, alltoall, reduce_scatter and custom";
                return Err(Error::rejected(format!("{} is for {other:?}; only {known} can be imported", source.name)));
            }
        };
        let most = |buffer: usize| algorithm.gpus.iter().map(|gpu| u64::from(gpu.chunks[buffer])).max().unwrap_or(0);
        let (ranks, whole) = (algorithm.gpus.len() as u64, most(0).max(most(1)));
        let unit = if matches!(collective, None | Some(Collective::Allreduce)) { whole } else { whole / ranks };
        let chunks = match collective {
            Some(Collective::Allgather) => [unit, whole, most(2)],
            Some(Collective::ReduceScatter) => [whole, unit, most(2)],
            None if !algorithm.is_in_place => [most(0), most(1), most(2)],
            _ => [whole, whole, most(2)],
        };
        if unit == 0 || (unit != whole && unit * ranks != whole) {
            return Err(Error::rejected(format!("{}: {whole} chunks cannot be shared by {ranks} GPUs", source.name)));
        }
        Ok(Self { source, algorithm, collective, chunks, unit, buffers_sends, relayed: 0, lines: Vec::new() })
    }

    fn write(mut self, steps: &[Vec<(&Block, &Step)>]) -> Result<String> {
        let mut relay = 0;
        for (steps, rank) in steps.iter().zip(0..) {
            self.relayed = 0;
            self.lines.push(format!("\nrank {rank} {{"));
            steps.iter().try_for_each(|(block, step)| self.step(rank, block, step))?;
            if self.algorithm.is_in_place && self.collective == Some(Collective::ReduceScatter) && rank > 0 {
                // MSCCL leaves the result in the rank's own block, and MPI at the start.
                self.line(format!("copy {} to data[..n]", region("data", rank * self.unit, self.unit)));
            }
            self.lines.push("}".to_owned());
            relay = self.relayed.max(relay);
        }
        let writes_input = steps.iter().flatten().any(|(_, step)| matches!(step.target, Some(Place(0, _))));
        Ok(format!("{}\n{}\n", self.header(writes_input, relay).join("\n"), self.lines.join("\n")))
    }

    fn header(&self, writes_input: bool, relay: u64) -> Vec<String> {
        let Self { algorithm, unit, chunks: [input, output, scratch], .. } = *self;
        let mut lines = vec![
            format!("// Imported from the MSCCL schedule {:?}.", algorithm.name),
            format!("num_ranks {}", algorithm.gpus.len()),
            format!("param n = {}\nparam T = f32\nparam op = sum", unit * DEFAULT_CHUNK),
            format!("assert n % {unit} == 0, \"n must be a multiple of {unit}, the number of chunks\"\n"),
            format!("let chunk = n / {unit}"),
            "fn chunks(buffer, first, count) = buffer[first * chunk..(first + count) * chunk]\n".to_owned(),
        ];
        let buffers = if algorithm.is_in_place {
            lines.push(format!("inout data: T[{} * chunk]", input.max(output)));
            "data, data"
        } else {
            lines.push(format!("{} src: T[{input} * chunk]", if writes_input { "inout" } else { "in " }));
            lines.push(format!("{} dst: T[{output} * chunk]", if self.collective.is_some() { "out" } else { "inout" }));
            "src, dst"
        };
        let used = [("spare", scratch), ("relay", relay)].into_iter().filter(|buffer| buffer.1 > 0);
        lines.extend(used.map(|(name, chunks)| format!("scratch {name}: T[{chunks} * chunk]")));
        lines.extend(self.collective.map(|collective| match collective {
            Collective::Allreduce | Collective::ReduceScatter => format!("implements {collective}({buffers}, op)"),
            _ => format!("implements {collective}({buffers})"),
        }));
        lines
    }

    fn line(&mut self, statement: String) {
        self.lines.push(format!("  {statement}"));
    }

    fn place(&self, rank: u64, Place(buffer, first): Place, step: &Step) -> Result<String> {
        let (first, count, length) = (u64::from(first), u64::from(step.count), self.chunks[buffer]);
        if first + count > length {
            let message = format!("chunks {first}..{} are out of bounds: there are {length}", first + count);
            return Err(error(self.source, step.span.clone(), message));
        }
        Ok(match (buffer, self.algorithm.is_in_place) {
            // In place, the shorter of the two is the rank's own slice of the longer.
            (0 | 1, true) if length < self.chunks[1 - buffer] => region("data", rank * length + first, count),
            (0 | 1, true) => region("data", first, count),
            _ => region(["src", "dst", "spare"][buffer], first, count),
        })
    }

    fn relay(&mut self, step: &Step) -> String {
        let count = u64::from(step.count);
        self.relayed += count;
        region("relay", self.relayed - count, count)
    }

    fn step(&mut self, rank: u64, block: &Block, step: &Step) -> Result<()> {
        let source = step.source.map(|place| self.place(rank, place, step)).transpose()?;
        let target = step.target.map(|place| self.place(rank, place, step)).transpose()?;
        let receive =
            |this: &mut Self, into: &str, peer| this.line(format!("recv {into} from {peer} tag {}", block.channel));
        let mut result = match (block.recv.filter(|_| step.receives), source, target) {
            (Some(peer), Some(source), target) => {
                let incoming = self.relay(step);
                receive(self, &incoming, peer);
                let total = target.unwrap_or_else(|| incoming.clone());
                self.line(format!("reduce op {incoming}, {source} into {total}"));
                total
            }
            (Some(peer), None, Some(target)) => {
                receive(self, &target, peer);
                target
            }
            (None, Some(source), Some(target)) => {
                let (verb, way) = if step.accumulates { ("reduce op", "into") } else { ("copy", "to") };
                self.line(format!("{verb} {source} {way} {target}"));
                target
            }
            (None, Some(source), None) => source,
            (_, None, _) => return Ok(()),
        };
        if let Some(peer) = block.send.filter(|_| step.sends) {
            if self.buffers_sends {
                let staged = self.relay(step);
                self.line(format!("copy {result} to {staged}"));
                result = staged;
            }
            self.line(format!("send {result} to {peer} tag {}", block.channel));
        }
        Ok(())
    }
}
