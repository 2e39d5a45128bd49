//! Writes the steps of an MSCCL schedule as GOAL text, in an order in which they can run.
//!
//! The text keeps the count, the element type and the reduction as parameters.

use goalc_base::Result;
use goalc_schedule::ir::Collective;

use super::layout::Layout;
use super::order::{Executed, Execution};
use super::read::{Algorithm, Buffer, Place};

/// Elements in a chunk, unless `n` is given. With `f32`, that is 1 KiB.
const DEFAULT_CHUNK: u64 = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Sends {
    /// A send reads the data where it lies, so later writers wait for its receive.
    Direct,
    /// A send reads a copy, so nothing waits for its receive.
    Buffered,
}

pub fn goal(algorithm: &Algorithm, layout: &Layout, execution: &Execution, sends: Sends) -> Result<String> {
    let mut body = String::new();
    let mut relay_length = 0;
    for (rank, times) in execution.times_by_rank.iter().enumerate() {
        let mut writer = RankWriter { layout, sends, rank, relay_length: 0, text: String::new() };
        times.iter().try_for_each(|&time| writer.step(&execution.steps[time]))?;
        if layout.is_in_place && layout.collective == Some(Collective::ReduceScatter) && rank > 0 {
            // MSCCL leaves the result in the rank's own block, and MPI at the start.
            let block = region("data", rank as u64 * layout.chunks_per_count, layout.chunks_per_count);
            writer.statement(format!("copy {block} to data[..n]"));
        }
        body += &format!("\nrank {rank} {{\n{}}}\n", writer.text);
        relay_length = relay_length.max(writer.relay_length);
    }
    let writes_input =
        execution.steps.iter().any(|executed| executed.step.target.is_some_and(|place| place.buffer == Buffer::Input));
    Ok(format!("{}\n{body}", declarations(algorithm, layout, writes_input, relay_length).join("\n")))
}

fn declarations(algorithm: &Algorithm, layout: &Layout, writes_input: bool, relay_length: u64) -> Vec<String> {
    let chunks = layout.chunks_per_count;
    let mut lines = vec![
        format!("// Imported from the MSCCL schedule {:?}.", algorithm.name),
        format!("num_ranks {}", algorithm.gpus.len()),
        format!("param n = {}\nparam T = f32\nparam op = sum", chunks * DEFAULT_CHUNK),
        format!("assert n % {chunks} == 0, \"n must be a multiple of {chunks}, the number of chunks\"\n"),
        format!("let chunk = n / {chunks}"),
        "fn chunks(buffer, first, count) = buffer[first * chunk..(first + count) * chunk]\n".to_owned(),
    ];
    let buffers = if layout.is_in_place {
        lines.push(format!("inout data: T[{} * chunk]", layout.whole_length()));
        "data, data"
    } else {
        let source_role = if writes_input { "inout" } else { "in " };
        let target_role = if layout.collective.is_some() { "out" } else { "inout" };
        lines.push(format!("{source_role} src: T[{} * chunk]", layout.length(Buffer::Input)));
        lines.push(format!("{target_role} dst: T[{} * chunk]", layout.length(Buffer::Output)));
        "src, dst"
    };
    for (name, length) in [("spare", layout.length(Buffer::Scratch)), ("relay", relay_length)] {
        if length > 0 {
            lines.push(format!("scratch {name}: T[{length} * chunk]"));
        }
    }
    lines.extend(layout.collective.map(|collective| match collective {
        Collective::Allreduce | Collective::ReduceScatter => format!("implements {collective}({buffers}, op)"),
        _ => format!("implements {collective}({buffers})"),
    }));
    lines
}

fn region(buffer: &str, first: u64, count: u64) -> String {
    format!("chunks({buffer}, {first}, {count})")
}

struct RankWriter<'a> {
    layout: &'a Layout<'a>,
    sends: Sends,
    rank: usize,
    /// Chunks taken so far from `relay`, the scratch buffer that stands for MSCCL's own message buffers.
    relay_length: u64,
    text: String,
}

impl RankWriter<'_> {
    fn statement(&mut self, statement: String) {
        self.text += &format!("  {statement}\n");
    }

    fn take_relay(&mut self, count: u64) -> String {
        self.relay_length += count;
        region("relay", self.relay_length - count, count)
    }

    fn step(&mut self, &Executed { block, step, .. }: &Executed) -> Result<()> {
        let count = u64::from(step.count);
        let tag = block.channel;
        let named = |place: Place| -> Result<String> {
            let chunks = self.layout.chunks(self.rank, step, place)?;
            let buffer = match chunks.buffer {
                Buffer::Input if self.layout.is_in_place => "data",
                Buffer::Input => "src",
                Buffer::Output => "dst",
                Buffer::Scratch => "spare",
            };
            Ok(region(buffer, chunks.range.start, count))
        };
        let source = step.source.map(named).transpose()?;
        let target = step.target.map(named).transpose()?;

        let mut result = match (block.source_of(step), source, target) {
            (Some(peer), Some(source), target) => {
                let incoming = self.take_relay(count);
                let total = target.unwrap_or_else(|| incoming.clone());
                self.statement(format!("recv {incoming} from {peer} tag {tag}"));
                self.statement(format!("reduce op {incoming}, {source} into {total}"));
                total
            }
            (Some(peer), None, Some(target)) => {
                self.statement(format!("recv {target} from {peer} tag {tag}"));
                target
            }
            (None, Some(source), Some(target)) if step.accumulates => {
                self.statement(format!("reduce op {source} into {target}"));
                target
            }
            (None, Some(source), Some(target)) => {
                self.statement(format!("copy {source} to {target}"));
                target
            }
            (None, Some(source), None) => source,
            (_, None, _) => return Ok(()),
        };
        if let Some(peer) = block.destination_of(step) {
            if self.sends == Sends::Buffered {
                let copy = self.take_relay(count);
                self.statement(format!("copy {result} to {copy}"));
                result = copy;
            }
            self.statement(format!("send {result} to {peer} tag {tag}"));
        }
        Ok(())
    }
}
