//! Tensor files, of which each rank reads and writes a part.

use std::fs::File;
use std::io::{self, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use goalc_base::files::{self, Replacement, Temporary};
use goalc_base::{Error, Result};
use goalc_tensor::io::Share;
use goalc_tensor::io::read::{Slab, Tally};
use goalc_tensor::{FileFormat, ReadOptions, Tensor};

use super::block::Block;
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
        let (path, share) = (path.as_ref(), Share { index: self.post.rank(), count: self.size() });
        let part = match path.metadata() {
            Ok(file) if !file.is_file() && !file.is_dir() && share.count > 1 => Err(Error::unreadable(format!(
                "cannot read {}: several ranks need an ordinary file, not a pipe",
                path.display()
            ))),
            _ => options.read_part(path, share),
        };
        let tally = part
            .as_ref()
            .map_err(Error::clone)
            .map(|part| postcard::to_stdvec(&part.tally()).expect("a tally is plain data"));
        let tallies =
            self.post.share(tally)?.into_iter().filter_map(|bytes| postcard::from_bytes::<Tally>(&bytes).ok());
        let bytes = path.metadata().map_or(0, |file| file.len());
        self.post.communicator.ensure_same(&[(format!("files for {}", path.display()), bytes)])?;
        let slab = part?.finish(&tallies.reduce(Tally::merge).unwrap_or_default());
        self.post.agree(slab).map(FileShare)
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
        self.assemble_shares(share, &shape)
    }

    /// Writes a file in a folder that all ranks share. If any fails, an earlier file stays as it was.
    pub fn write(&mut self, value: &Distributed, path: impl AsRef<Path>) -> Result<()> {
        let (path, rank) = (path.as_ref(), self.post.rank());
        let format = FileFormat::of(path)?;
        format.ensure_holds(&value.shape)?;
        self.post.agree(format.ensure_room(&value.shape, value.dtype, self.post.size()))?;
        let is_device = path.metadata().is_ok_and(|file| !file.is_file());
        let is_device = self.post.share_numbers(Ok([is_device.into()]))?[0] == [1];
        if !format.is_joinable() || is_device || value.shape.is_empty() {
            let whole = self.redistribute(value, &Layout::new())?.own_block(rank);
            return self.post.agree(whole.and_then(|whole| whole.map_or(Ok(()), |block| block.tensor.write(path))));
        }
        let failed = |cause: io::Error| files::cannot_write(path, &cause);
        let folder = Replacement::target(path).map(|target| target.with_file_name("")).map_err(failed);

        // A body's length is known only once it is written, so each waits in a file of its own for its place.
        let slabs =
            if format.is_dense() { &self.redistribute(value, &Layout::new().blocks(0, self.size()))? } else { value };
        let body = folder.clone().and_then(|folder| {
            let mut out = BufWriter::with_capacity(1 << 16, tempfile::tempfile_in(folder).map_err(failed)?);
            let counts = write_bodies(slabs, rank, format, &mut out, &failed)?;
            let mut file = out.into_inner().map_err(|cause| failed(cause.into_error()))?;
            Ok((counts, file.stream_position().map_err(failed)?, file))
        });
        let outline = |(counts, bytes, _): &(Vec<u64>, u64, File)| {
            bytemuck::cast_slice(&[&[*bytes], &counts[..]].concat()).to_vec()
        };
        let outlines = self.post.share(body.as_ref().map(outline).map_err(Error::clone))?;
        let outlines: Vec<Vec<u64>> = outlines.iter().map(|bytes| bytemuck::pod_collect_to_vec(bytes)).collect();
        let replacement = (rank == 0).then(|| Replacement::named(path)).transpose().map_err(failed);
        let name = |replacement: &Option<Replacement>| {
            let name = replacement.as_ref().and_then(|new| new.temporary.as_ref()?.path().file_name());
            name.unwrap_or_default().as_encoded_bytes().to_vec()
        };
        let name = self.post.share(replacement.as_ref().map(name).map_err(Error::clone))?.swap_remove(0);
        let ((_, _, mut body), replacement) = (body?, replacement?);
        let temporary = Temporary::adopt(folder?.join(String::from_utf8_lossy(&name).as_ref()));
        let mut place = || {
            let header = format.header(
                &value.shape,
                value.dtype,
                &Vec::from_iter(outlines.iter().flat_map(|own| &own[1..]).copied()),
            )?;
            let mut file = File::options().write(true).open(temporary.path())?;
            file.write_all(if rank == 0 { &header } else { &[] })?;
            file.seek(SeekFrom::Start(header.len() as u64 + outlines[..rank].iter().map(|own| own[0]).sum::<u64>()))?;
            body.rewind()?;
            io::copy(&mut body, &mut file)?;
            file.sync_all()
        };
        self.post.agree(place().map_err(failed))?;
        self.post.agree(replacement.map_or(Ok(()), Replacement::commit).map_err(failed))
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
    let write = |block: &Block| {
        let own = block.tensor.coordinates()?.pruned(0.0)?;
        let entries = own.moved(block.tensor.shape(), &value.shape, &block.origin)?;
        format.body(out, &entries).map(|()| entries.len() as u64).map_err(failed)
    };
    value.originals(rank).iter().map(write).collect()
}
