//! Tensor files, of which each rank reads and writes a part.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use goalc_base::files::{self, Destination, Replacement, Temporary};
use goalc_base::{Error, Result};
use goalc_tensor::io::read::{Slab, Tally};
use goalc_tensor::io::{Share, fingerprint};
use goalc_tensor::{FileFormat, ReadOptions, Tensor};

use super::block::Block;
use super::control::Word;
use super::layout::Layout;
use super::ranks::Ranks;
use super::value::Distributed;

/// One rank's share of a file's entries, not yet assembled.
pub struct FileShare(Slab);

impl FileShare {
    /// The extent of each mode of the whole tensor.
    pub fn shape(&self) -> &[u64] {
        &self.0.shape
    }

    /// False if the extents are only the largest indices seen, and may grow to fit other tensors.
    pub(crate) fn shape_is_stated(&self) -> bool {
        self.0.entries.shape_is_stated()
    }
}

impl Ranks {
    /// Reads a share of a file, which all ranks must be able to open.
    pub fn read_share(&mut self, path: impl AsRef<Path>, options: &ReadOptions) -> Result<FileShare> {
        self.call(|ranks| ranks.read_own_share(path.as_ref(), options))
    }

    fn read_own_share(&mut self, path: &Path, options: &ReadOptions) -> Result<FileShare> {
        if self.size() > 1 {
            self.ensure_same_contents(path)?;
        }
        let part = options.read_part(path, Share { index: self.rank(), count: self.size() });
        let own_tally = match &part {
            Ok(part) => Ok(postcard::to_stdvec(&part.tally()).expect("a tally is plain data")),
            Err(error) => Err(error.clone()),
        };
        let messages = self.control.share(own_tally)?;
        let tallies = messages.iter().filter_map(|bytes| postcard::from_bytes::<Tally>(bytes).ok());
        let slab = part?.finish(&tallies.reduce(Tally::merge).unwrap_or_default());
        self.control.agree(slab).map(FileShare)
    }

    /// Refuses to join the shares of different files, as ranks see them in folders of their own hosts.
    fn ensure_same_contents(&mut self, path: &Path) -> Result<()> {
        let identity = match path.metadata() {
            Ok(file) if !file.is_file() && !file.is_dir() => Err(Error::unreadable(format!(
                "cannot read {}: several ranks need an ordinary file, not a pipe",
                path.display()
            ))),
            _ => fingerprint::of_identity(path),
        };
        // On a shared file system all ranks have opened one file, and none needs to read more than its share.
        let own = self.control.attempt(|| identity).unwrap_or_default();
        let extremes = self.control.round(&[own, !own].map(Word::Max))?;
        if extremes[0] == Word::Max(!extremes[1]).own() {
            return Ok(());
        }
        let contents = self.control.agree(fingerprint::of_contents(path))?;
        self.control.ensure_same(&[(&format!("files for {}", path.display()), contents)])
    }

    /// The tensor of all ranks' shares, in a shape that is no smaller than the file's.
    pub(crate) fn assemble_shares(&mut self, FileShare(slab): FileShare, shape: &[u64]) -> Result<Distributed> {
        Tensor::zeros(&slab.shape, slab.entries.dtype()).ensure_within(shape, &vec![0; shape.len()])?;
        self.assemble_at(shape, slab.origin, slab.entries)
    }

    /// Reads and assembles a file.
    pub fn read(&mut self, path: impl AsRef<Path>, options: &ReadOptions) -> Result<Distributed> {
        let share = self.read_share(path, options)?;
        let shape = share.shape().to_vec();
        self.call(|ranks| ranks.assemble_shares(share, &shape))
    }

    /// Writes a file in a folder that all ranks share. If any fails, an earlier file stays as it was.
    pub fn write(&mut self, value: &Distributed, path: impl AsRef<Path>) -> Result<()> {
        self.call(|ranks| ranks.untiled(value).and_then(|plain| ranks.write_plain(&plain, path.as_ref())))
    }

    fn write_plain(&mut self, value: &Distributed, path: &Path) -> Result<()> {
        let (format, rank) = (FileFormat::of(path)?, self.rank());
        format.ensure_holds(&value.shape)?;
        self.control.agree(format.ensure_room(&value.shape, value.dtype, self.size()))?;
        let destination = Destination::of(path).map_err(|cause| files::cannot_write(path, &cause));
        let is_stream = matches!(destination, Ok(Destination::Descriptor(_) | Destination::Special));
        let is_stream_on_root = self.control.round(&[Word::any(is_stream && rank == 0)])? == [1];
        if !format.is_joinable() || is_stream_on_root || value.shape.is_empty() {
            let whole = self.redistribute(value, &Layout::new())?.own_block(rank);
            // Nothing is written unless all ranks have sent their parts.
            self.control.round(&[])?;
            return self.control.agree(whole.and_then(|whole| whole.map_or(Ok(()), |block| block.tensor.write(path))));
        }
        let target = self.control.agree(destination.and_then(|destination| match destination {
            Destination::File(target) => Ok(target),
            _ => Err(files::cannot_write(path, &io::Error::other("it is an ordinary file on only some ranks"))),
        }))?;
        self.write_jointly(value, format, target, &|cause| files::cannot_write(path, &cause))
    }

    /// Each rank writes its part into one temporary file, which rank 0 then renames to `target`.
    fn write_jointly(
        &mut self,
        value: &Distributed,
        format: FileFormat,
        target: PathBuf,
        failed: &dyn Fn(io::Error) -> Error,
    ) -> Result<()> {
        let rank = self.rank();
        let folder = target.with_file_name("");

        // A part's length is known only once it is written, so each waits in a file of its own for its place.
        let slabs =
            if format.is_dense() { &self.redistribute(value, &Layout::new().blocks(0, self.size()))? } else { value };
        let staged = StagedPart::write(slabs, rank, format, &folder, failed);
        let own_size = match &staged {
            Ok(part) => Ok(postcard::to_stdvec(&part.size).expect("a size is plain data")),
            Err(error) => Err(error.clone()),
        };
        let messages = self.control.share(own_size)?;
        let sizes: Vec<PartSize> = messages.iter().filter_map(|bytes| postcard::from_bytes(bytes).ok()).collect();
        let mut staged = staged?;

        let replacement = (rank == 0).then(|| Replacement::named(target)).transpose().map_err(failed);
        let name = |replacement: &Option<Replacement>| {
            let name = replacement.as_ref().and_then(|new| new.temporary.as_ref()?.path().file_name());
            name.unwrap_or_default().as_encoded_bytes().to_vec()
        };
        let name = self.control.share(replacement.as_ref().map(name).map_err(Error::clone))?.swap_remove(0);
        let replacement = replacement?;
        let temporary = Temporary::adopt(folder.join(String::from_utf8_lossy(&name).as_ref()));

        let mut copy_into_place = || {
            let entries: Vec<u64> = sizes.iter().flat_map(|size| &size.entries).copied().collect();
            let header = format.header(&value.shape, value.dtype, &entries)?;
            let earlier_bytes: u64 = sizes[..rank].iter().map(|size| size.bytes).sum();
            let mut file = File::options().write(true).open(temporary.path())?;
            file.write_all(if rank == 0 { &header } else { &[] })?;
            file.seek(SeekFrom::Start(header.len() as u64 + earlier_bytes))?;
            staged.file.rewind()?;
            io::copy(&mut staged.file, &mut file)?;
            file.sync_all()
        };
        self.control.agree(copy_into_place().map_err(failed))?;
        self.control.agree(replacement.map_or(Ok(()), Replacement::commit).map_err(failed))
    }
}

/// What the other ranks must know of a rank's part, to write the header and to find their own places.
#[derive(serde::Serialize, serde::Deserialize)]
struct PartSize {
    bytes: u64,
    /// The entries of each body.
    entries: Vec<u64>,
}

/// A rank's part of a file, in a temporary file without a name.
struct StagedPart {
    file: File,
    size: PartSize,
}

impl StagedPart {
    fn write(
        value: &Distributed,
        rank: usize,
        format: FileFormat,
        folder: &Path,
        failed: &dyn Fn(io::Error) -> Error,
    ) -> Result<Self> {
        let mut out = BufWriter::with_capacity(files::WRITE_BUFFER, tempfile::tempfile_in(folder).map_err(failed)?);
        let entries = write_bodies(value, rank, format, &mut out, failed)?;
        let mut file = out.into_inner().map_err(|cause| failed(cause.into_error()))?;
        let bytes = file.stream_position().map_err(failed)?;
        Ok(Self { file, size: PartSize { bytes, entries } })
    }
}

/// Writes what a rank holds, and returns the number of entries in each body.
fn write_bodies(
    value: &Distributed,
    rank: usize,
    format: FileFormat,
    out: &mut dyn Write,
    failed: &dyn Fn(io::Error) -> Error,
) -> Result<Vec<u64>> {
    if format.is_dense() {
        return value
            .own_block(rank)?
            .iter()
            .try_for_each(|slab| format.elements(out, &slab.tensor).map_err(failed))
            .map(|()| Vec::new());
    }
    let write = |block: &Block| format.bodies(out, &block.tensor, &block.origin, &value.shape).map_err(failed);
    Ok(value.originals(rank).iter().map(write).collect::<Result<Vec<_>>>()?.concat())
}
