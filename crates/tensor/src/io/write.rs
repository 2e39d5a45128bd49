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

use super::pieces::{self, Nonzeros};
use super::{binary, npy, npz};
use crate::progress::Progress;
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::coordinates::Coordinates;
use crate::storage::forms::dense::volume;
use crate::storage::memory::{self, budget};
use crate::storage::tensor::Storage;
use crate::{DType, Tensor};

/// The lines that one thread formats at a time, and that make one gzip member: enough to compress well.
const LINES_AT_A_TIME: usize = 1 << 13;
/// The most bytes of a line's value, and of each of its indices.
const LONGEST_VALUE: usize = 50;
const LONGEST_INDEX: usize = 21;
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
        memory::ensure_free("the dense tensor of an .npy file", bytes)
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
        pieces::for_row_major_slabs(tensor, pieces::affordable_size(), &mut |slab| {
            let slab = slab.row_major().map_err(io::Error::other)?;
            self.stream(out, &|out| out.write_all(bytes_of(&slab)))
        })
    }

    /// Writes the nonzeros of a block that lies at `origin` within `shape`, and returns the entries of each body.
    #[doc(hidden)]
    pub fn bodies(self, out: &mut dyn Write, block: &Tensor, origin: &[u64], shape: &[u64]) -> io::Result<Vec<u64>> {
        self.write_nonzeros(out, &Nonzeros::new(block, origin, shape).map_err(io::Error::other)?)
    }

    fn write_nonzeros(self, out: &mut dyn Write, nonzeros: &Nonzeros) -> io::Result<Vec<u64>> {
        let (progress, mut counts) = (Progress::new("writing", nonzeros.count()), Vec::new());
        nonzeros.for_each(&mut |entries| {
            counts.push(entries.len() as u64);
            self.body(out, entries, &progress)
        })?;
        Ok(counts)
    }

    /// Writes a whole `.gtn` file whose parts are consecutive elements.
    fn dense_binary(self, out: &mut dyn Write, tensor: &Tensor) -> io::Result<()> {
        let (shape, dtype, mut parts) = (tensor.shape().to_vec(), tensor.dtype(), Vec::new());
        let size = pieces::affordable_size();
        pieces::for_row_major_slabs(tensor, size, &mut |slab| {
            parts.extend(binary::parts_of(slab.stored()));
            Ok(())
        })?;
        out.write_all(
            &self.packed(binary::Header { shape, dtype, dense: true, parts, map_numbers: None }.to_bytes())?,
        )?;
        pieces::for_row_major_slabs(tensor, size, &mut |slab| {
            let slab = slab.row_major().map_err(io::Error::other)?;
            self.stream(out, &|out| binary::write_parts(out, &[], bytes_of(&slab), dtype))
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
                binary::Header { shape: shape.to_vec(), dtype, dense: false, parts, map_numbers: None }.to_bytes()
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
    fn body(self, out: &mut dyn Write, entries: &Coordinates, progress: &Progress) -> io::Result<()> {
        if self.kind == Kind::Binary {
            let indices: Vec<_> = entries.indices.iter().map(|indices| &**indices).collect();
            progress.advance(entries.len() as u64);
            return self.stream(out, &|out| {
                binary::write_parts(out, &indices, entries.values.as_bytes(), entries.values.dtype())
            });
        }
        // Each thread has two pieces of text in a round, so that it seldom waits for the others.
        let thread_bytes = 2 * LINES_AT_A_TIME * (LONGEST_VALUE + LONGEST_INDEX * entries.indices.len());
        let threads = budget::affordable_threads(thread_bytes);
        let round = 2 * threads * LINES_AT_A_TIME;
        let _claim = budget::claim("writing text", threads * thread_bytes).map_err(io::Error::other)?;
        for first in (0..entries.len()).step_by(round) {
            let end = entries.len().min(first + round);
            let text = |start: usize| {
                self.packed(lines(
                    entries,
                    start..end.min(start + LINES_AT_A_TIME),
                    self.padding(entries.indices.len()),
                ))
            };
            let texts: Vec<_> = (first..end).into_par_iter().step_by(LINES_AT_A_TIME).map(text).collect();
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
        #[cfg(feature = "cuda")]
        if let Some(resident) = self.resident() {
            return resident.download()?.write(path);
        }
        if let Storage::Tiled(tiled) = self.storage() {
            return match format.kind {
                Kind::Binary => {
                    files::write_atomically(path, |out| format.stream(out, &|out| binary::write_tiles(out, tiled)))
                }
                _ => self.untiled()?.write(path),
            };
        }
        if format.is_dense() {
            format.ensure_room(shape, dtype, 1)?;
            return files::write_atomically(path, |out| {
                out.write_all(&format.header(shape, dtype, &[])?).and_then(|()| format.elements(out, self))
            });
        } else if format.kind == Kind::Binary && self.is_dense() {
            pieces::ensure_not_endless(self, dtype.size())?;
            return files::write_atomically(path, |out| format.dense_binary(out, self));
        }
        let origin = vec![0; shape.len()];
        let nonzeros = Nonzeros::new(self, &origin, shape)?;
        if format.kind == Kind::Npz {
            let nonzeros = nonzeros.sorted()?;
            return files::write_atomically(path, |out| npz::write(out, shape, dtype, &nonzeros));
        }
        files::write_atomically(path, |out| {
            // Only a binary header says where each body ends.
            let mut bodies = Vec::new();
            match format.kind {
                Kind::Binary => nonzeros.for_each(&mut |entries| {
                    bodies.push(entries.len() as u64);
                    Ok(())
                })?,
                _ => bodies.push(nonzeros.count()),
            }
            out.write_all(&format.header(shape, dtype, &bodies)?)?;
            format.write_nonzeros(out, &nonzeros).map(drop)
        })
    }
}
