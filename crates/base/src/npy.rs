//! The header of NumPy's `.npy` files, which hold both tensors and the buffers of a run.

use std::io::{self, Read};

use npyz::NpyHeader;

pub const MAGIC: &[u8] = b"\x93NUMPY";
/// The header of an array of the highest order is a third of this.
const LONGEST_HEADER: usize = 4096;

/// The header of an array of plain numbers, and its length in bytes.
pub fn read_header(source: &mut dyn Read) -> io::Result<(NpyHeader, u64)> {
    let refuse = |cause: &str| Err(io::Error::other(cause));
    let mut bytes = vec![0; 12];
    source.read_exact(&mut bytes)?;
    let (start, length) = match bytes[6] {
        _ if !bytes.starts_with(MAGIC) => return refuse("it is not an .npy file"),
        1 => (10, usize::from(u16::from_le_bytes([bytes[8], bytes[9]]))),
        2 | 3 => (12, u32::from_le_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]) as usize),
        version => return refuse(&format!("it has .npy version {version}, and this goalc reads versions 1 to 3")),
    };
    if !(2..=LONGEST_HEADER).contains(&length) {
        return refuse(&format!("an .npy header has 2 to {LONGEST_HEADER} bytes, and this one claims {length}"));
    }
    bytes.resize(start + length, 0);
    source.read_exact(&mut bytes[12..])?;
    // The parser recurses into brackets and signs, and multiplies extents unchecked, so none of them may be absurd.
    let text = String::from_utf8_lossy(&bytes[start..]);
    let numbers = text.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    if text.matches(['(', '[', '{']).count() > 2 {
        return refuse("it holds records, not plain numbers");
    } else if text.contains(['+', '-', '\\']) || text.as_bytes().windows(2).any(continues_number) {
        return refuse("its header is damaged");
    } else if numbers.map(|number| number.max(1.0)).product::<f64>() >= i64::MAX as f64 {
        return refuse("its header claims more than 2^63 bytes");
    }
    Ok((NpyHeader::from_reader(&bytes[..]).map_err(without_quotation)?, bytes.len() as u64))
}

/// Python has other ways than decimal digits to write an integer, such as `0xff` and `1_000`.
fn continues_number(pair: &[u8]) -> bool {
    pair[0].is_ascii_digit() && b"xXoObB_".contains(&pair[1])
}

/// The parser's own message quotes the whole header.
fn without_quotation(cause: io::Error) -> io::Error {
    io::Error::other(format!("its header is damaged: {}", cause.to_string().lines().next().unwrap_or_default()))
}
