//! Opens a tensor file of any format.

use std::io::{self, BufRead};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::source::Source;
pub use super::text::Tally;
use super::text::Text;
use super::{Fault, Reading, Share, binary, npy, npz};
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::dense::volume;
use crate::storage::views::picked;
use crate::{DType, Entries, Tensor};
use goalc_base::{Error, Result};

/// How to read tensor files.
///
/// ```no_run
/// let tensor = goalc::tensor::ReadOptions::new().index_base(0).read("edges.tns.gz")?.assemble()?;
/// # Ok::<(), goalc::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    index_base: Option<u64>,
    dtype: Option<DType>,
}

/// One share of a file, read but not yet settled with the others.
pub struct Part {
    path: PathBuf,
    dtype: Option<DType>,
    content: Content,
}

enum Content {
    Text(Box<Text>),
    Settled(Slab),
}

/// The entries of one share, whose indices count from `origin` of the whole tensor.
pub struct Slab {
    pub shape: Vec<u64>,
    pub origin: Vec<u64>,
    pub entries: Entries,
}

impl Slab {
    pub(super) fn of_whole_shape(entries: Entries) -> Self {
        Self { shape: entries.shape().to_vec(), origin: vec![0; entries.shape().len()], entries }
    }

    /// A share of a dense array along its slowest mode. `read` gets the range of elements that this is.
    pub(super) fn of_array(
        shape: &[u64],
        layout: &[usize],
        share: Share,
        read: impl FnOnce(Range<u64>) -> Reading<Values>,
    ) -> Reading<Self> {
        let (mut own, mut origin) = (shape.to_vec(), vec![0; shape.len()]);
        let Some((&slowest, others)) = layout.split_first() else {
            let scalar = Tensor::packed(own, layout, read(0..1)?);
            return Ok(Self::of_whole_shape(
                if share.index == 0 { scalar } else { Tensor::zeros(shape, scalar.dtype()) }.into(),
            ));
        };
        let (range, step) = (share.of(shape[slowest]), volume(&picked(shape, others)) as u64);
        (origin[slowest], own[slowest]) = (range.start, range.end - range.start);
        let entries = Tensor::packed(own, layout, read(range.start * step..range.end * step)?).into();
        Ok(Self { shape: shape.to_vec(), origin, entries })
    }
}

impl ReadOptions {
    /// Detects the index base, and reads text as `f64` or `c128`.
    pub fn new() -> Self {
        Self::default()
    }

    /// What indices count from, 0 or 1, in text files that do not say.
    pub fn index_base(self, base: impl Into<Option<u64>>) -> Self {
        Self { index_base: base.into(), ..self }
    }

    /// The type to read values as. Fractions are refused as integers, and complex values as real ones.
    pub fn dtype(self, dtype: impl Into<Option<DType>>) -> Self {
        Self { dtype: dtype.into(), ..self }
    }

    /// Reads a file's entries, on all threads of the current rayon pool.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Entries> {
        let part = self.read_part(path.as_ref(), Share::WHOLE)?;
        let tally = part.tally();
        part.finish(&tally).map(|slab| slab.entries)
    }

    /// Reads one share. A file that cannot be cut is all in its first share.
    #[doc(hidden)]
    pub fn read_part(&self, path: &Path, share: Share) -> Result<Part> {
        if let Some(base @ 2..) = self.index_base {
            return Err(Error::usage(format!("indices count from 0 or 1, not from {base}")));
        }
        let content = self.content(path, share).map_err(|fault| fault.in_file(path))?;
        Ok(Part { path: path.into(), dtype: self.dtype, content })
    }

    fn content(&self, path: &Path, share: Share) -> Reading<Content> {
        let mut source = Source::open(path)?;
        let head = source.bytes.fill_buf()?;
        let first_share_only = |entries: Entries| match share.index {
            0 => entries,
            _ => Tensor::zeros(entries.shape(), entries.dtype()).into(),
        };
        Ok(Content::Settled(if head.starts_with(binary::MAGIC) {
            binary::read(source, share)?
        } else if head.starts_with(goalc_base::npy::MAGIC) {
            read_npy(source, share)?
        } else if head.starts_with(npz::MAGIC) && head.get(2).is_some_and(u8::is_ascii_control) {
            let (file, _) = source
                .seekable
                .ok_or_else(|| Fault::whole("an .npz archive must be an ordinary file, not gzip or a pipe"))?;
            Slab::of_whole_shape(first_share_only(npz::read(file)?))
        } else {
            let integers = self.dtype == Some(DType::I64);
            return Ok(Content::Text(Box::new(Text::read(path, source, self.index_base, integers, share)?)));
        }))
    }
}

fn read_npy(mut source: Source, share: Share) -> Reading<Slab> {
    let header = npy::Header::read(&mut source.bytes)?;
    source.expect(header.claimed_bytes())?;
    let slab = Slab::of_array(&header.shape, &header.layout, share, |elements| {
        source.skip(header.bytes, header.bytes + elements.start * header.item_bytes as u64)?;
        header.values(&mut source.bytes, elements.end - elements.start)
    })?;
    // Gzip verifies its checksum at the end.
    if share.index + 1 == share.count && source.seekable.is_none() {
        io::copy(&mut source.bytes, &mut io::sink())?;
    }
    Ok(slab)
}

impl Part {
    pub fn tally(&self) -> Tally {
        if let Content::Text(text) = &self.content { text.tally() } else { Tally::default() }
    }

    /// The share's entries, given the tallies of all shares, merged.
    pub fn finish(self, all: &Tally) -> Result<Slab> {
        let slab = match self.content {
            Content::Text(text) => text.finish(&self.path, all).map(Slab::of_whole_shape),
            Content::Settled(slab) => Ok(slab),
        };
        let slab = slab.and_then(|slab| Ok(Slab { entries: converted(slab.entries, self.dtype)?, ..slab }));
        slab.map_err(|fault| fault.in_file(&self.path))
    }
}

fn converted(entries: Entries, dtype: Option<DType>) -> Reading<Entries> {
    let Some(dtype) = dtype.filter(|&dtype| dtype != entries.dtype()) else { return Ok(entries) };
    if entries.dtype().is_complex() && !dtype.is_complex() {
        return Err(Fault::whole(format!("its values are complex, which {dtype} cannot hold")));
    }
    let is_lost = |value: num_complex::Complex64| match dtype {
        DType::I64 => value.re.fract() != 0.0 || value.re.abs() >= i64::MAX as f64,
        DType::F32 | DType::C64 => value.is_finite() && value.re.abs().max(value.im.abs()) > f32::MAX.into(),
        _ => false,
    };
    let values = entries.values();
    match with_type!(values.dtype(), T => T::view(values).iter().map(|value| value.to_complex()).find(|&value| is_lost(value)))
    {
        Some(value) => Err(Fault::whole(format!("it has the value {:?}, which {dtype} cannot hold", value.re))),
        None => Ok(entries.cast(dtype)?),
    }
}

impl Tensor {
    /// Reads and assembles a file with the default [`ReadOptions`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        ReadOptions::new().read(path)?.assemble()
    }
}
