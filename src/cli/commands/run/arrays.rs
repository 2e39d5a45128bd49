//! A buffer of all ranks as one `.npy` file: a row for each rank or, where lengths differ, end to end.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use goalc::runtime::{Communicator, Harness, Plan};
use goalc::schedule::{Buffer, ElementType};
use goalc::{Error, ErrorKind, Result, f16, files};
use npyz::{DType, Deserialize, FixedSizeBytes, NpyFile, Serialize, WriterBuilder};
use num_complex::Complex;

/// Well below the size that one message of `discover` may have.
const CHUNK_BYTES: usize = 1 << 30;

/// Calls a function with the type of an element in memory, and with its type in a file. NumPy has no `bf16` of its own,
/// and stores that of `ml_dtypes` as two raw bytes.
macro_rules! for_element {
    ($element:expr, $function:ident $arguments:tt) => {
        match $element {
            ElementType::U8 => $function::<u8, u8> $arguments,
            ElementType::I32 => $function::<i32, i32> $arguments,
            ElementType::I64 => $function::<i64, i64> $arguments,
            ElementType::U32 => $function::<u32, u32> $arguments,
            ElementType::U64 => $function::<u64, u64> $arguments,
            ElementType::F16 => $function::<f16, f16> $arguments,
            ElementType::BF16 => $function::<[u8; 2], FixedSizeBytes<2>> $arguments,
            ElementType::F32 => $function::<f32, f32> $arguments,
            ElementType::F64 => $function::<f64, f64> $arguments,
            ElementType::C64 => $function::<Complex<f32>, Complex<f32>> $arguments,
            ElementType::C128 => $function::<Complex<f64>, Complex<f64>> $arguments,
            other => unreachable!("every element type is listed, but for {other}"),
        }
    };
}

/// The buffer of that name, which must be one that `flag` can use.
pub fn buffer<'a>(plan: &'a Plan, name: &str, flag: &str, fits: impl Fn(&Buffer) -> bool) -> Result<&'a Buffer> {
    let usable = || plan.buffers().iter().filter(|buffer| fits(buffer));
    usable().find(|buffer| buffer.name == name).ok_or_else(|| {
        let names: Vec<_> = usable().map(|buffer| buffer.name.as_str()).collect();
        let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        Error::new(ErrorKind::Usage, format!("{flag} cannot take `{name}`; the schedule's buffers for it are: {names}"))
    })
}

/// Every rank's length, on rank 0.
fn lengths(world: &Communicator, plan: &Plan, buffer: &Buffer) -> Result<Vec<usize>> {
    let own = plan.length(&buffer.name).unwrap_or(0).to_le_bytes();
    Ok(world
        .discover(vec![(0, own.to_vec())])?
        .iter()
        .map(|(_, bytes)| usize::from_le(bytemuck::pod_read_unaligned(bytes)))
        .collect())
}

pub fn load(world: &Communicator, plan: &Plan, harness: &mut Harness, buffer: &Buffer, path: &Path) -> Result<()> {
    let (lengths, mut messages) = (lengths(world, plan, buffer)?, Vec::new());
    if world.rank() == 0 {
        let bytes = for_element!(buffer.element, read(path, &lengths)).map_err(|cause| {
            Error::new(
                ErrorKind::Unreadable,
                format!("cannot read `{}` ({}) from {}: {cause}", buffer.name, buffer.element, path.display()),
            )
        })?;
        let mut rest = &bytes[..];
        for (rank, length) in lengths.into_iter().enumerate() {
            let own = rest.split_off(..length * buffer.element.size()).unwrap_or_default();
            messages.extend(own.chunks(CHUNK_BYTES).map(|chunk| (rank, chunk.to_vec())));
        }
    }
    let chunks = harness.bytes(&buffer.name).unwrap_or_default().chunks_mut(CHUNK_BYTES);
    chunks.zip(world.discover(messages)?).for_each(|(chunk, (_, bytes))| chunk.copy_from_slice(&bytes));
    Ok(())
}

fn read<T: bytemuck::Pod, Stored: Deserialize + Into<T>>(path: &Path, lengths: &[usize]) -> io::Result<Vec<u8>> {
    let mut bytes = BufReader::new(File::open(path)?);
    let file = NpyFile::with_header(goalc_base::npy::read_header(&mut bytes)?.0, bytes);
    let (shape, total) = (file.shape().to_vec(), lengths.iter().sum::<usize>() as u64);
    let is_even = lengths.iter().all(|&length| length == lengths[0]);
    let has_rows = is_even && shape == [lengths.len() as u64, lengths[0] as u64];
    if !has_rows && shape != [total] {
        let needed = if is_even {
            format!("[{}, {}]", lengths.len(), lengths[0])
        } else {
            format!("[{total}], the ranks' buffers end to end")
        };
        return Err(io::Error::other(format!("its shape is {shape:?}, and must be {needed}")));
    }
    let (is_by_column, kind) = (has_rows && file.order() == npyz::Order::Fortran, file.dtype().descr());
    let elements = file.data::<Stored>().map_err(|_| io::Error::other(format!("its elements are of type {kind}")))?;
    let mut elements: Vec<T> = elements.map(|element| element.map(Stored::into)).collect::<io::Result<_>>()?;
    if is_by_column {
        elements =
            (0..lengths.len()).flat_map(|rank| elements.iter().skip(rank).step_by(lengths.len())).copied().collect();
    }
    Ok(bytemuck::pod_collect_to_vec(&elements))
}

/// On rank 0, each rank's length and all their bytes.
pub fn gather(
    world: &Communicator,
    plan: &Plan,
    harness: &mut Harness,
    buffer: &Buffer,
) -> Result<(Vec<usize>, Vec<Vec<u8>>)> {
    let chunks = harness.bytes(&buffer.name).unwrap_or_default().chunks(CHUNK_BYTES).map(|chunk| (0, chunk.to_vec()));
    Ok((lengths(world, plan, buffer)?, world.discover(chunks.collect())?.into_iter().map(|(_, bytes)| bytes).collect()))
}

pub fn save(buffer: &Buffer, (lengths, chunks): &(Vec<usize>, Vec<Vec<u8>>), path: &Path) -> Result<()> {
    let shape = match lengths.iter().all(|&length| length == lengths[0]) {
        true => vec![lengths.len() as u64, lengths[0] as u64],
        false => vec![lengths.iter().sum::<usize>() as u64],
    };
    files::write_atomically(path, |file| for_element!(buffer.element, write(file, buffer.element, &shape, chunks)))
}

fn write<T: bytemuck::Pod, Stored: Serialize + From<T>>(
    file: &mut dyn io::Write,
    element: ElementType,
    shape: &[u64],
    chunks: &[Vec<u8>],
) -> io::Result<()> {
    let description = match element {
        ElementType::U8 => "|u1".to_owned(),
        ElementType::BF16 => "|V2".to_owned(),
        _ => format!("<{}{}", &element.name()[..1], element.size()),
    };
    let dtype = DType::Plain(description.parse().map_err(io::Error::other)?);
    let mut writer = npyz::WriteOptions::<Stored>::new().dtype(dtype).shape(shape).writer(file).begin_nd()?;
    let elements = chunks.iter().flat_map(|chunk| chunk.chunks_exact(size_of::<T>()));
    writer.extend(elements.map(|bytes| Stored::from(bytemuck::pod_read_unaligned(bytes))))?;
    writer.finish()
}
