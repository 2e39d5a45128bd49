//! NumPy's `.npy` arrays, as files of their own for `read` and `write`, and as the members of an `npz` archive.
//!
//! The `npyz` crate parses and writes the header. The elements are read here, straight into a tensor's storage.

use std::io::{self, Read, Write};

use npyz::{Endianness, TypeChar};

use super::{Fault, Reading};
use crate::DType;
use crate::storage::element::{Scalar, Values, with_type};
use crate::storage::forms::dense::{self, row_major, volume};
use crate::storage::tensor::ensure_order;

/// Elements of a narrow type are read and widened this many at a time, through a buffer that fits a core's cache.
const ELEMENTS_PER_CHUNK: usize = 1 << 14;

pub struct Header {
    pub shape: Vec<u64>,
    /// The modes, the slowest first.
    pub layout: Vec<usize>,
    pub item_bytes: usize,
    /// The length of the header itself.
    pub bytes: u64,
    kind: TypeChar,
    /// Whether its byte order is not this machine's.
    swapped: bool,
}

impl Header {
    pub fn read(source: &mut dyn Read) -> Reading<Self> {
        let (header, bytes) = goalc_base::npy::read_header(source)?;
        let npyz::DType::Plain(item) = header.dtype() else {
            return Err(Fault::whole("it holds records, not plain numbers"));
        };
        ensure_order(header.shape().len()).map_err(Fault::whole)?;
        let mut layout = row_major(header.shape().len());
        if header.order() == npyz::Order::Fortran {
            layout.reverse();
        }
        Ok(Self {
            shape: header.shape().to_vec(),
            layout,
            item_bytes: item.num_bytes().unwrap_or(0).max(1),
            bytes,
            kind: item.type_char(),
            swapped: ![Endianness::Irrelevant, Endianness::of_machine()].contains(&item.endianness()),
        })
    }

    pub fn is_boolean(&self) -> bool {
        self.kind == TypeChar::Bool
    }

    /// The type of tensor whose elements are as large as the file's, and of their kind.
    fn like_type(&self) -> Option<DType> {
        match (self.kind, self.item_bytes) {
            (TypeChar::Int, 8) => Some(DType::I64),
            (TypeChar::Float, 4) => Some(DType::F32),
            (TypeChar::Float, 8) => Some(DType::F64),
            (TypeChar::Complex, 8) => Some(DType::C64),
            (TypeChar::Complex, 16) => Some(DType::C128),
            _ => None,
        }
    }

    /// The type of tensor that holds the file's bytes as they are.
    pub fn native_type(&self) -> Option<DType> {
        self.like_type().filter(|_| !self.swapped)
    }

    /// The length of the whole file.
    pub fn claimed_bytes(&self) -> f64 {
        self.bytes as f64 + volume(&self.shape) * self.item_bytes as f64
    }

    /// The next `count` elements. Booleans and integers become `i64`, and half precision becomes `f32`.
    pub fn values(&self, source: &mut dyn Read, count: u64) -> Reading<Values> {
        if let Some(dtype) = self.like_type() {
            return with_type!(dtype, T => {
                let mut values = dense::allocate::<T>(&[count], None)?;
                source.read_exact(bytemuck::cast_slice_mut(&mut values))?;
                if self.swapped {
                    let part = size_of::<T>() / if dtype.is_complex() { 2 } else { 1 };
                    bytemuck::cast_slice_mut::<T, u8>(&mut values).chunks_mut(part).for_each(<[u8]>::reverse);
                }
                Ok(T::wrap(values))
            });
        }
        match (self.kind, self.item_bytes) {
            (TypeChar::Float, 2) => self.widened(source, count, |bits| from_half(bits as u16)),
            (TypeChar::Int, size @ (1 | 2 | 4)) => {
                self.widened(source, count, |bits| ((bits << (64 - 8 * size)) as i64) >> (64 - 8 * size))
            }
            (TypeChar::Uint | TypeChar::Bool, 1 | 2 | 4 | 8) => {
                match self.widened(source, count, |bits| bits as i64)? {
                    values if i64::view(&values).iter().any(|&value| value < 0) => {
                        Err(Fault::whole("it has an integer of 2^63 or more"))
                    }
                    values => Ok(values),
                }
            }
            (kind, size) => {
                Err(Fault::whole(format!("its type, `{}{size}`, is not a number that goalc holds", kind.to_str())))
            }
        }
    }

    fn widened<T: Scalar>(&self, source: &mut dyn Read, count: u64, convert: impl Fn(u64) -> T) -> Reading<Values> {
        let mut values = dense::allocate::<T>(&[count], None)?;
        let mut bytes = Vec::new();
        let big_endian = self.swapped != cfg!(target_endian = "big");
        for chunk in values.chunks_mut(ELEMENTS_PER_CHUNK) {
            bytes.resize(chunk.len() * self.item_bytes, 0);
            source.read_exact(&mut bytes)?;
            for (value, item) in chunk.iter_mut().zip(bytes.chunks(self.item_bytes)) {
                let push = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
                *value = convert(if big_endian { item.iter().fold(0, push) } else { item.iter().rfold(0, push) });
            }
        }
        Ok(T::wrap(values))
    }
}

/// IEEE 754's binary16: a sign, 5 bits of exponent with a bias of 15, and 10 bits of fraction.
fn from_half(bits: u16) -> f32 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f32::from(bits & 1023));
    let magnitude = match exponent {
        0 => fraction * 2f32.powi(-24),
        31 if fraction == 0.0 => f32::INFINITY,
        31 => f32::NAN,
        _ => (1024.0 + fraction) * 2f32.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -magnitude } else { magnitude }
}

pub fn type_name(dtype: DType) -> String {
    format!("{}{}{}", Endianness::of_machine().to_str(), ["i", "f", "f", "c", "c"][dtype as usize], dtype.size())
}

/// Writes the header of an array whose elements follow, the last index fastest.
pub fn write_header(out: &mut dyn Write, type_name: &str, shape: &[u64]) -> io::Result<()> {
    use npyz::WriterBuilder;
    let item = npyz::DType::Plain(type_name.parse().map_err(io::Error::other)?);
    npyz::WriteOptions::new_header_only().dtype(item).shape(shape).writer(out).write_header_only().map(drop)
}
