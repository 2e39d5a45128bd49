//! Writes tensor files, in the format that the name's ending asks for.
//!
//! All formats but `.npz` are a header followed by any number of bodies, so that several ranks can each write a body of one
//! file. Text has the shortest digits that read back as the same values.

use std::io::{self, Write};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use goalc_base::{Error, Result, files};
use rayon::prelude::*;

use super::{Share, binary, npy, npz};
use crate::progress::Progress;
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::volume;
use crate::storage::memory::{self, CHUNK};
use crate::{DType, Tensor};

/// In bytes. A dense file is written slab by slab, and smaller ones would save no memory worth a pass.
const SMALLEST_SLAB: f64 = 2e6;
/// Each slab of a sparse tensor takes a pass over its entries.
const MOST_SLABS: f64 = 32.0;
/// It is below gzip's default of 6, and gives up a little size for speed.
const GZIP_LEVEL: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    MatrixMarket,
    TensorMarket,
    Frostt,
    Npy,
    Npz,
    Binary,
}

/// The format that a file's name asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub struct FileFormat {
    kind: Kind,
    gzip: bool,
}

impl FileFormat {
    /// From the extension: `.mtx`, `.ttx`, `.tns`, `.npy`, `.npz` or `.gtn`, in either case, and all but `.npz` with `.gz`.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let (extension, gzip) = super::extension(path.as_ref());
        let kind = match &extension[..] {
            "mtx" => Kind::MatrixMarket,
            "ttx" => Kind::TensorMarket,
            "tns" => Kind::Frostt,
            "npy" => Kind::Npy,
            "npz" if !gzip => Kind::Npz,
            "gtn" => Kind::Binary,
            _ => {
                return Err(Error::usage(format!(
                    "cannot tell a format from the name {}: use .mtx, .ttx, .tns, .npy or .gtn, with or without .gz, or .npz",
                    path.as_ref().display()
                )));
            }
        };
        Ok(Self { kind, gzip })
    }

    /// Refuses a shape that the format cannot hold, so that a caller can find out before computing the tensor.
    pub fn ensure_holds(self, shape: &[u64]) -> Result<()> {
        match self.kind {
            Kind::MatrixMarket if shape.len() > 2 => Err(Error::usage(format!(
                "a .mtx file cannot hold a tensor of order {}: use .tns, .ttx or .gtn",
                shape.len()
            ))),
            Kind::Npz if shape.iter().any(|&extent| extent > i64::MAX as u64) => {
                Err(Error::usage("an .npz file cannot hold an extent of 2^63 or more: use .tns or .gtn"))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a dense file that so many ranks could not read back, which mostly means that a sparse one was meant.
    #[doc(hidden)]
    pub fn ensure_room(self, shape: &[u64], dtype: DType, ranks: usize) -> Result<()> {
        let bytes = if self.is_dense() { volume(shape) * dtype.size() as f64 / ranks as f64 } else { 0.0 };
        memory::ensure_room("the dense tensor of an .npy file", bytes, None)
    }

    /// Whether a file is a header and then any number of bodies, end to end.
    #[doc(hidden)]
    pub fn is_joinable(self) -> bool {
        self.kind != Kind::Npz
    }

    /// Whether bodies are consecutive [elements](Self::elements), and not lists of entries.
    #[doc(hidden)]
    pub fn is_dense(self) -> bool {
        self.kind == Kind::Npy
    }

    /// Writes one body of a dense format. A tensor that does not lie in that order is converted slab by slab.
    #[doc(hidden)]
    pub fn elements(self, out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
        let (rows, bytes) = (tensor.shape().first().copied(), volume(tensor.shape()) * tensor.dtype().size() as f64);
        let count = (bytes / SMALLEST_SLAB).clamp(1.0, MOST_SLABS) as usize;
        (0..count).try_for_each(|index| {
            let slab = rows.map_or(Ok(tensor.clone()), |rows| tensor.slice(0, Share { index, count }.of(rows)));
            let slab = slab.and_then(|slab| slab.row_major()).map_err(io::Error::other)?;
            self.stream(out, &|out| out.write_all(bytes_of(&slab)))
        })
    }

    /// The start of a joinable file whose bodies have these numbers of entries.
    #[doc(hidden)]
    pub fn header(self, shape: &[u64], dtype: DType, bodies: &[u64]) -> io::Result<Vec<u8>> {
        let field = ["integer", "real", "real", "complex", "complex"][dtype as usize];
        let (count, padded) = (bodies.iter().sum::<u64>(), [shape, &vec![1; self.padding(shape.len())]].concat());
        let extents = padded.iter().map(u64::to_string).collect::<Vec<_>>().join(" ");
        self.packed(match self.kind {
            Kind::MatrixMarket => {
                format!("%%MatrixMarket matrix coordinate {field} general\n{extents} {count}\n").into()
            }
            Kind::TensorMarket => {
                format!("%%MatrixMarket tensor coordinate {field} general\n{extents} {count}\n").into()
            }
            Kind::Frostt => format!("# extended FROSTT format\n{} {count}\n{extents}\n", shape.len()).into(),
            Kind::Npy => {
                let mut bytes = Vec::new();
                npy::write_header(&mut bytes, &npy::type_name(dtype), shape)?;
                bytes
            }
            _ => {
                let parts = bodies.iter().flat_map(|&entries| binary::parts_of(entries)).collect();
                binary::Header { shape: shape.to_vec(), dtype, dense: false, parts }.to_bytes()
            }
        })
    }

    /// The modes of extent 1 that make a vector or a scalar a matrix.
    fn padding(self, order: usize) -> usize {
        if self.kind == Kind::MatrixMarket { 2 - order } else { 0 }
    }

    /// Gzip members may follow one another, so pieces are compressed on their own, in parallel.
    fn packed(self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        let mut packed = Vec::new();
        if !self.gzip {
            return Ok(bytes);
        }
        self.stream(&mut packed, &|out| out.write_all(&bytes))?;
        Ok(packed)
    }

    fn stream(self, out: &mut dyn Write, fill: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if !self.gzip {
            return fill(out);
        }
        let mut encoder = GzEncoder::new(out, Compression::new(GZIP_LEVEL));
        fill(&mut encoder)?;
        encoder.finish().map(drop)
    }

    /// Writes one body of a joinable file.
    #[doc(hidden)]
    pub fn body(self, out: &mut dyn Write, entries: &Coordinates) -> io::Result<()> {
        if self.kind == Kind::Binary {
            let indices: Vec<_> = entries.indices.iter().map(|indices| &**indices).collect();
            return self.stream(out, &|out| {
                binary::write_parts(out, &indices, entries.values.as_bytes(), entries.values.dtype())
            });
        }
        let (progress, round) =
            (Progress::new("writing", entries.len() as u64), 2 * rayon::current_num_threads() * CHUNK);
        for first in (0..entries.len()).step_by(round) {
            let end = entries.len().min(first + round);
            let text = |start: usize| {
                self.packed(lines(entries, start..end.min(start + CHUNK), self.padding(entries.indices.len())))
            };
            let texts: Vec<_> = (first..end).into_par_iter().step_by(CHUNK).map(text).collect();
            texts.into_iter().try_for_each(|text| out.write_all(&text?))?;
            progress.advance((end - first) as u64);
        }
        Ok(())
    }
}

fn bytes_of(row_major: &Tensor) -> &[u8] {
    with_type!(row_major.dtype(), T => bytemuck::cast_slice(row_major.as_dense::<T>().expect("the tensor is packed")))
}

fn lines(entries: &Coordinates, range: std::ops::Range<usize>, padding: usize) -> Vec<u8> {
    let mut text = Vec::with_capacity(range.len() * (24 + 6 * entries.indices.len()));
    let (mut integer, mut real) = (itoa::Buffer::new(), zmij::Buffer::new());
    for entry in range {
        for index in entries.indices.iter().map(|indices| indices.get(entry)).chain(std::iter::repeat_n(0, padding)) {
            text.extend_from_slice(integer.format(index + 1).as_bytes());
            text.push(b' ');
        }
        // Single precision is written as double, so that it reads back exactly as either.
        let value = with_type!(entries.values.dtype(), T => T::view(&entries.values)[entry].to_complex());
        text.extend_from_slice(match &*entries.values {
            Values::I64(values) => integer.format(values[entry]).as_bytes(),
            _ => real.format(value.re).as_bytes(),
        });
        if entries.values.dtype().is_complex() {
            text.push(b' ');
            text.extend_from_slice(real.format(value.im).as_bytes());
        }
        text.push(b'\n');
    }
    text
}

impl Tensor {
    /// Writes a file in the format that its name ends in. A failure leaves any earlier file as it was.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, shape, dtype) = (path.as_ref(), self.shape(), self.dtype());
        let format = FileFormat::of(path)?;
        format.ensure_holds(shape)?;
        if format.is_dense() {
            format.ensure_room(shape, dtype, 1)?;
            return files::write_atomically(path, |out| {
                out.write_all(&format.header(shape, dtype, &[])?).and_then(|()| format.elements(out, self))
            });
        } else if format.kind == Kind::Binary && self.is_dense() {
            let dense = self.row_major()?;
            return files::write_atomically(path, |out| {
                let parts = binary::parts_of(dense.stored()).collect();
                out.write_all(
                    &format.packed(binary::Header { shape: shape.to_vec(), dtype, dense: true, parts }.to_bytes())?,
                )?;
                format.stream(out, &|out| binary::write_parts(out, &[], bytes_of(&dense), dtype))
            });
        }
        let entries = self.coordinates()?.pruned(0.0)?;
        if format.kind == Kind::Npz {
            let entries = entries.sorted(shape)?;
            return files::write_atomically(path, |out| npz::write(out, shape, &entries));
        }
        files::write_atomically(path, |out| {
            out.write_all(&format.header(shape, dtype, &[entries.len() as u64])?)?;
            format.body(out, &entries)
        })
    }
}
