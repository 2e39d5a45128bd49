//! Opens a tensor file, tells its format from its first bytes, and hands it to that format's reader.
//!
//! Reading has two steps, so that several ranks can each take a share. [`ReadOptions::read_part`] parses a share. The
//! shares then merge their [`Tally`], with which [`Part::finish`] settles what depends on all entries, such as the shape.

use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use goalc_base::{Error, Result};
use num_complex::Complex64;

use super::options::ReadOptions;
pub use super::slab::Slab;
use super::source::Source;
pub use super::tally::Tally;
use super::text::Text;
use super::{Fault, Reading, Share, binary, npy, npz, unsupported};
use crate::storage::element::{Scalar, with_type};
use crate::{DType, Entries, Tensor};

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

impl ReadOptions {
    /// Reads a file's entries, on all threads of the current rayon pool.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Entries> {
        let part = self.read_part(path.as_ref(), Share::WHOLE)?;
        let tally = part.tally();
        part.finish(&tally).map(|slab| slab.entries)
    }

    /// Reads one share. A file that cannot be cut is all in its first share.
    #[doc(hidden)]
    pub fn read_part(&self, path: &Path, share: Share) -> Result<Part> {
        if let Some(base) = self.index_bases.iter().find(|&&base| base > 1) {
            return Err(Error::usage(format!("indices count from 0 or 1, not from {base}")));
        }
        let content = self.content(path, share).map_err(|fault| fault.in_file(path))?;
        Ok(Part { path: path.into(), dtype: self.dtype, content })
    }

    fn content(&self, path: &Path, share: Share) -> Reading<Content> {
        let mut source = Source::open(path)?;
        let head = source.bytes.fill_buf()?;
        let slab = if head.starts_with(binary::MAGIC) {
            binary::read(source, share)?
        } else if head.starts_with(goalc_base::npy::MAGIC) {
            read_npy(source, share)?
        } else if npz::is_zip(head) {
            let Some((file, _)) = source.seekable else {
                return Err(Fault::whole("a zip archive such as .npz must be an ordinary file, not gzip or a pipe"));
            };
            Slab::undivided(npz::read(file)?, share)
        } else if let Some(description) = unsupported::describe_bytes(head) {
            return Err(Fault::whole(description));
        } else {
            return Ok(Content::Text(Box::new(Text::read(path, source, self, share)?)));
        };
        Ok(Content::Settled(slab))
    }
}

/// Whether a file is a dense array of which any share can be read alone.
pub(super) fn is_dense_array(path: &Path) -> bool {
    let Some(mut source) = Source::open(path).ok().filter(|source| source.seekable.is_some()) else { return false };
    match source.bytes.fill_buf() {
        Ok(head) if head.starts_with(binary::MAGIC) => {
            binary::Header::read(&mut source.bytes).is_ok_and(|own| own.dense)
        }
        head => head.is_ok_and(|head| head.starts_with(goalc_base::npy::MAGIC)),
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

/// The entries in the type that the caller asked for, unless that would lose more than the rounding of a fraction.
fn converted(entries: Entries, dtype: Option<DType>) -> Reading<Entries> {
    let Some(dtype) = dtype.filter(|&dtype| dtype != entries.dtype()) else { return Ok(entries) };
    if entries.dtype().is_complex() && !dtype.is_complex() {
        return Err(Fault::whole(format!("its values are complex, which {dtype} cannot hold")));
    }
    let values = entries.values();
    if values.dtype() == DType::I64 {
        if let Some(integer) = i64::view(values).iter().find(|&&integer| super::rounds(dtype, integer.into())) {
            return Err(Fault::whole(format!("it has the integer {integer}, which {dtype} would round")));
        }
        return Ok(entries.cast(dtype)?);
    }
    let is_lost = |value: &Complex64| match dtype {
        DType::I64 => value.re.fract() != 0.0 || value.re.abs() >= i64::MAX as f64,
        DType::F32 | DType::C64 => value.is_finite() && value.re.abs().max(value.im.abs()) > f32::MAX.into(),
        _ => false,
    };
    let lost = with_type!(values.dtype(), T => T::view(values).iter().map(|value| value.to_complex()).find(is_lost));
    match lost {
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
