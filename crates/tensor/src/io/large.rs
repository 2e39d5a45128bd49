//! Dense arrays that are never in memory whole: they are read slab by slab, or stay in their files.

use std::io::{self, Write};
use std::path::Path;

use goalc_base::Result;

use super::source::Source;
use super::{Fault, ReadOptions, Reading, Share, npy, read};
use crate::storage::forms::dense::{row_major, volume};
use crate::storage::memory;
use crate::symmetry::Symmetry;
use crate::{DType, Entries, Tensor};

/// The bytes of a slab, unless one position of the slowest mode has more. That is little beside any memory limit.
const SLAB_BYTES: u64 = 4 << 20;
/// An input stays in its file if it, or its tiles, would take more than this share of the room that there is.
pub(super) const LARGEST_SHARE: f64 = 0.5;

impl ReadOptions {
    /// Reads a file as [`Tensor::with_symmetry`] would store it. A large dense `.npy` or `.gtn` file is never in memory
    /// whole, so only what the symmetry and its blocks leave has to fit.
    pub fn read_with_symmetry(&self, path: impl AsRef<Path>, symmetry: &Symmetry) -> Result<Tensor> {
        self.read_input(path.as_ref(), "", Some(symmetry))?.assemble()?.with_symmetry(symmetry)
    }

    /// Leaves a large dense `.npy` or `.gtn` array in its file, from which an engine's plans read one block at a time.
    /// The file must not change while the tensor lives. Any other file is read as usual.
    pub fn map(&self, path: impl AsRef<Path>) -> Result<Tensor> {
        let path = path.as_ref();
        match Slabs::of_file(self, path)? {
            Some(slabs) => slabs.mapped(path),
            None => self.read(path)?.assemble(),
        }
    }

    /// Reads a program's input, whose errors name it so. A large dense array becomes tiles if it has a symmetry, and
    /// stays in its file if there is too little room. Only tiles have been checked.
    #[doc(hidden)]
    pub fn read_input(&self, path: &Path, name: &str, symmetry: Option<&Symmetry>) -> Result<Entries> {
        let Some(slabs) = Slabs::of_file(self, path)? else { return self.read(path) };
        let symmetry = symmetry.filter(|symmetry| symmetry.ensure_fits(&slabs.shape).is_ok());
        let bytes = volume(&slabs.shape) * slabs.dtype.size() as f64;
        match symmetry.map(|symmetry| slabs.tiles(name, symmetry)).transpose()?.flatten() {
            Some(tiles) => Ok(tiles.into()),
            None if bytes <= LARGEST_SHARE * memory::room_for(bytes / LARGEST_SHARE, None) as f64 => self.read(path),
            None => slabs.mapped(path).map(Entries::from),
        }
    }
}

/// An origin, and the elements from there on.
type Slab = (Vec<u64>, Tensor);

/// An array that is taken in slabs along its slowest mode.
pub(super) struct Slabs<'a> {
    read: Box<dyn Fn(Share) -> Result<Slab> + 'a>,
    count: usize,
    pub shape: Vec<u64>,
    pub dtype: DType,
    pub mode: usize,
}

impl<'a> Slabs<'a> {
    /// None unless the file is a dense array of several slabs.
    fn of_file(options: &'a ReadOptions, path: &'a Path) -> Result<Option<Self>> {
        let count = path.metadata().map_or(0, |file| if file.is_file() { file.len().div_ceil(SLAB_BYTES) } else { 0 });
        if count < 2 || !read::is_dense_array(path) {
            return Ok(None);
        }
        let read_share = |share| {
            let part = options.read_part(path, share)?;
            let tally = part.tally();
            part.finish(&tally)
        };
        let first = read_share(Share { index: 0, count: count as usize })?;
        let (shape, dtype) = (first.shape, first.entries.dtype());
        let mode = shape.iter().zip(first.entries.shape()).position(|(whole, own)| whole != own);
        let expected = (shape.clone(), dtype);
        let read = Box::new(move |share| match read_share(share)? {
            slab if (&slab.shape, slab.entries.dtype()) == (&expected.0, expected.1) => {
                Ok((slab.origin, slab.entries.assemble()?))
            }
            _ => Err(Fault::whole("it has changed while it was read").in_file(path)),
        });
        Ok(mode.map(|mode| Self { read, count: count.min(shape[mode]) as usize, shape, dtype, mode }))
    }

    /// None for a scalar.
    pub fn of_mapped(tensor: &'a Tensor) -> Result<Option<Self>> {
        let Some(&mode) = tensor.dense()?.layout().first() else { return Ok(None) };
        let (shape, dtype) = (tensor.shape().to_vec(), tensor.dtype());
        let count = (tensor.stored() * dtype.size() as u64).div_ceil(SLAB_BYTES).min(shape[mode]) as usize;
        let read = Box::new(move |share: Share| {
            let (positions, mut origin) = (share.of(tensor.shape()[mode]), vec![0; tensor.order()]);
            origin[mode] = positions.start;
            Ok((origin, tensor.slice(mode, positions)?.loaded()?))
        });
        Ok(Some(Self { read, count, shape, dtype, mode }))
    }

    /// Calls `visit` with the origin and the elements of each slab.
    pub fn for_each_array(&self, visit: &mut dyn FnMut(&[u64], &Tensor) -> Result<()>) -> Result<()> {
        let mut shares = (0..self.count).map(|index| Share { index, count: self.count });
        shares.try_for_each(|share| (self.read)(share).and_then(|(origin, array)| visit(&origin, &array)))
    }

    /// The array as a mapping of the file at `path`, or else of a temporary one that has the bare elements.
    fn mapped(&self, path: &Path) -> Result<Tensor> {
        if let Some(tensor) = self.mapped_as_it_is(path).map_err(|fault| fault.in_file(path))? {
            return Ok(tensor);
        }
        let failure = |cause: io::Error| {
            let folder = std::env::temp_dir();
            let message =
                format!("it is too large for memory, and cannot be unpacked in {}: {cause}", folder.display());
            Fault::whole(message).in_file(path)
        };
        let (mut unpacked, mut layout) = (tempfile::tempfile().map_err(failure)?, row_major(self.shape.len()));
        if self.mode > 0 {
            layout.reverse();
        }
        self.for_each_array(&mut |_, array| {
            let packed = array.dense()?.repacked(array.shape(), &layout, None)?;
            unpacked.write_all(packed.values.as_bytes()).map_err(failure)
        })?;
        Tensor::of_file(&unpacked, 0, (&self.shape, &layout), self.dtype).map_err(failure)
    }

    fn mapped_as_it_is(&self, path: &Path) -> Reading<Option<Tensor>> {
        let mut source = Source::open(path)?;
        let (Ok(header), Some((file, _))) = (npy::Header::read(&mut source.bytes), &source.seekable) else {
            return Ok(None);
        };
        let is_native =
            header.native_type() == Some(self.dtype) && header.bytes.is_multiple_of(self.dtype.size() as u64);
        let map = || Tensor::of_file(file, header.bytes, (&header.shape, &header.layout), self.dtype);
        Ok(is_native.then(map).transpose()?)
    }
}
