//! Reads MSCCL's XML into plain records: an `algo` has `gpu`s, a `gpu` has thread blocks (`tb`), and those have `step`s.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use goalc_base::diagnostic::{Diagnostic, Source};
use goalc_base::{Error, Result};
use hashbrown::HashMap;
use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion};

pub struct Algorithm {
    pub name: String,
    pub collective: String,
    pub is_in_place: bool,
    /// By rank.
    pub gpus: Vec<Gpu>,
}

pub struct Gpu {
    /// The length of each [`Buffer`].
    pub chunks: [u32; 3],
    pub blocks: Vec<Block>,
    /// Where the block with each id is.
    pub positions: HashMap<u32, usize>,
}

/// A thread block, whose steps run in order.
pub struct Block {
    pub send: Option<u32>,
    pub recv: Option<u32>,
    pub channel: u32,
    pub steps: Vec<Step>,
}

impl Block {
    /// The GPU from which one of its steps receives, if it does.
    pub fn source_of(&self, step: &Step) -> Option<u32> {
        self.recv.filter(|_| step.receives)
    }

    /// The GPU to which one of its steps sends, if it does.
    pub fn destination_of(&self, step: &Step) -> Option<u32> {
        self.send.filter(|_| step.sends)
    }
}

/// MSCCL's `i`, `o` and `s`.
#[derive(Clone, Copy, PartialEq)]
pub enum Buffer {
    Input,
    Output,
    Scratch,
}

/// A chunk of a buffer.
#[derive(Clone, Copy)]
pub struct Place {
    pub buffer: Buffer,
    pub offset: u32,
}

/// A step combines what it receives, its source and perhaps its target, then stores or sends that, or both.
pub struct Step {
    pub receives: bool,
    pub sends: bool,
    pub accumulates: bool,
    pub source: Option<Place>,
    pub target: Option<Place>,
    pub count: u32,
    /// The id of a block, and the step of it that this one waits for.
    pub after: Option<(u32, usize)>,
    pub span: Range<usize>,
}

pub fn error(source: &Arc<Source>, span: Range<usize>, message: impl Into<String>) -> Error {
    Diagnostic::new(message).label(source, span, "").into()
}

fn explain(cause: &dyn std::error::Error) -> String {
    cause.source().map_or_else(|| cause.to_string(), |source| format!("{cause}: {source}"))
}

struct Element<'a> {
    source: &'a Arc<Source>,
    span: Range<usize>,
    tag: BytesStart<'a>,
}

impl Element<'_> {
    fn error(&self, message: impl Into<String>) -> Error {
        error(self.source, self.span.clone(), message)
    }

    fn optional(&self, name: &str) -> Result<Option<String>> {
        let attribute = self.tag.try_get_attribute(name).map_err(|cause| self.error(explain(&cause)))?;
        let text = attribute
            .map(|attribute| attribute.normalized_value(XmlVersion::Implicit1_0).map(|text| text.trim().to_owned()));
        text.transpose().map_err(|cause| self.error(explain(&cause)))
    }

    fn get<T: FromStr>(&self, name: &str) -> Result<T> {
        let text = self.optional(name)?.ok_or_else(|| self.error(format!("the attribute `{name}` is missing")))?;
        text.parse().map_err(|_| self.error(format!("`{name}` cannot be {text:?}")))
    }

    /// A number below `limit`, where -1 means none.
    fn reference(&self, name: &str, limit: u32) -> Result<Option<u32>> {
        match self.get::<i64>(name)? {
            -1 => Ok(None),
            number if (0..limit.into()).contains(&number) => Ok(Some(number as u32)),
            number => Err(self.error(format!("`{name}` must be -1 or below {limit}, but is {number}"))),
        }
    }

    fn place(&self, buffer: &str, offset: &str) -> Result<Place> {
        let buffer = match self.get::<String>(buffer)?.as_str() {
            "i" => Buffer::Input,
            "o" => Buffer::Output,
            "s" => Buffer::Scratch,
            _ => return Err(self.error(format!("`{buffer}` must be i, o or s"))),
        };
        Ok(Place { buffer, offset: self.get(offset)? })
    }

    fn step(&self, block: &Block) -> Result<Step> {
        let kind: String = self.get("type")?;
        let [receives, reads, stores, sends] = match kind.as_str() {
            "s" => [false, true, false, true],
            "r" => [true, false, true, false],
            "rcs" => [true, false, true, true],
            "rrc" => [true, true, true, false],
            "rrcs" => [true, true, true, true],
            "rrs" => [true, true, false, true],
            "cpy" | "re" => [false, true, true, false],
            "nop" => [false; 4],
            _ => {
                return Err(
                    self.error(format!("{kind:?} is no step; they are s, r, rcs, rrc, rrcs, rrs, cpy, re and nop"))
                );
            }
        };
        if receives && block.recv.is_none() || sends && block.send.is_none() {
            return Err(self.error(format!("the `tb` lacks a peer for this `{kind}`")));
        }
        if self.get::<usize>("s")? != block.steps.len() {
            return Err(self.error(format!("steps count up from 0, so this one must have s=\"{}\"", block.steps.len())));
        }
        Ok(Step {
            receives,
            sends,
            accumulates: kind == "re",
            source: reads.then(|| self.place("srcbuf", "srcoff")).transpose()?,
            target: stores.then(|| self.place("dstbuf", "dstoff")).transpose()?,
            count: self.get("cnt")?,
            after: self.reference("depid", u32::MAX)?.map(|id| self.get("deps").map(|step| (id, step))).transpose()?,
            span: self.span.clone(),
        })
    }
}

/// Reads a whole file.
pub fn algorithm(source: &Arc<Source>) -> Result<Algorithm> {
    let mut reader = Reader::from_str(&source.text);
    reader.config_mut().expand_empty_elements = true;
    let mut header = None;
    let mut size = 0;
    // Each with its id.
    let mut gpus = Vec::<(u32, Gpu)>::new();
    let mut depth = 0;
    loop {
        let start = reader.buffer_position() as usize;
        let tag = match reader.read_event().map_err(|cause| error(source, start..start, explain(&cause)))? {
            Event::Start(tag) => tag,
            Event::End(_) => {
                depth -= 1;
                continue;
            }
            Event::Eof if depth > 0 => return Err(error(source, start..start, "the file ends inside an element")),
            Event::Eof => break,
            _ => continue,
        };
        let element = Element { source, span: start..reader.buffer_position() as usize, tag };
        match (depth, element.tag.name().as_ref(), gpus.last_mut().map(|(_, gpu)| gpu)) {
            (0, "algo", _) if header.is_none() => {
                size = element.get("ngpus")?;
                let name = element.optional("name")?.unwrap_or_default();
                header = Some((name, element.get("coll")?, element.get::<u8>("inplace")? != 0));
            }
            (1, "gpu", _) => {
                let chunks = [element.get("i_chunks")?, element.get("o_chunks")?, element.get("s_chunks")?];
                gpus.push((element.get("id")?, Gpu { chunks, blocks: Vec::new(), positions: HashMap::new() }));
            }
            (2, "tb", Some(gpu)) => {
                if gpu.positions.insert(element.get("id")?, gpu.blocks.len()).is_some() {
                    return Err(element.error("another `tb` of this `gpu` has the same id"));
                }
                let (send, recv) = (element.reference("send", size)?, element.reference("recv", size)?);
                gpu.blocks.push(Block { send, recv, channel: element.get("chan")?, steps: Vec::new() });
            }
            (3, "step", Some(Gpu { blocks, .. })) => {
                let block = blocks.last_mut().expect("depth 3 is inside a `tb`");
                block.steps.push(element.step(block)?);
            }
            _ => {
                return Err(
                    element.error("expected one `algo`, which holds `gpu`s, which hold `tb`s, which hold `step`s")
                );
            }
        }
        depth += 1;
    }
    let (name, collective, is_in_place) = header.ok_or_else(|| error(source, 0..0, "there is no `algo` element"))?;
    gpus.sort_by_key(|&(id, _)| id);
    if size == 0 || !gpus.iter().map(|&(id, _)| id).eq(0..size) {
        return Err(error(
            source,
            0..0,
            format!("`ngpus` is {size}, so there must be one `gpu` for each id below that"),
        ));
    }
    Ok(Algorithm { name, collective, is_in_place, gpus: gpus.into_iter().map(|(_, gpu)| gpu).collect() })
}
