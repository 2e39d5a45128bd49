//! Inputs for trying a schedule on real data, and the results that its claim then calls for.
//!
//! An element is a hash of its rank, buffer and index, so any rank can work out any other's inputs. The numbers are chosen
//! to reduce exactly in any order, so that results can be compared bit for bit.

use goalc_base::{Error, Result};
use goalc_schedule::ir::{BufferId, ElementType, Ensure, Expected, ReduceOp, Schedule};
use half::{bf16, f16};
use num_complex::Complex;

use crate::memory::{Arena, BuiltInReduction};

/// Elements that are verified at a time, which bounds the memory that verifying takes.
const BLOCK_ELEMENTS: u64 = 1 << 12;
/// Sums stay below this, and so within the 24 bits that an `f32` holds exactly.
const LARGEST_SUM: u64 = 1 << 23;
/// In a sum of 16-bit numbers, at most this many ranks have a term, from 1 to [`LARGEST_SHORT_TERM`]. So it stays within
/// the 8 bits that a `bf16` holds exactly.
const MOST_SHORT_TERMS: u64 = 32;
const LARGEST_SHORT_TERM: u64 = 8;
/// With the first bit of its exponent clear and the second set, a 16-bit number is finite and not zero.
const SHORT_FREE_BITS: u16 = 0xbfff;
const SHORT_SET_BIT: u16 = 0x2000;
/// About this many factors of a product are 2 or -2, and the rest are 1 or -1.
const TWOS_PER_PRODUCT: u64 = 4;

/// Mixes a position's bits, by multiplying and shifting with SplitMix64's constants.
fn hash(rank: u32, buffer: BufferId, index: u64) -> u64 {
    let position = index ^ u64::from(rank) << 40 ^ (buffer.index() as u64) << 60;
    let seed = position.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (seed ^ seed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}

/// Writes what a buffer of some rank starts with, from element `first` on.
pub fn fill(bytes: &mut [u8], part: &Schedule, rank: u32, buffer: BufferId, first: u64) {
    let element = part.buffer(buffer).element;
    let ranks = u64::from(part.size);
    let multiplies = part.claim.as_ref().is_some_and(|claim| claim.op == Some(ReduceOp::Prod));
    let adds = part.claim.as_ref().is_some_and(|claim| claim.op == Some(ReduceOp::Sum));
    let summand = |bits: u64| (1 + bits % (LARGEST_SUM / ranks)) as f32;
    let factor = |bits: u64| {
        let magnitude: f32 = if (bits >> 1) % ranks < TWOS_PER_PRODUCT { 2.0 } else { 1.0 };
        if bits & 1 == 0 { magnitude } else { -magnitude }
    };
    for (bytes, index) in bytes.chunks_exact_mut(element.size()).zip(first..) {
        let bits = hash(rank, buffer, index);
        let real = if multiplies { factor(bits >> 32) } else { summand(bits >> 32) };
        let imaginary = if multiplies { 0.0 } else { summand(bits >> 8) };
        let short = |from_f32: fn(f32) -> u16| match (adds, multiplies) {
            (true, _) => {
                let has_term = (index + u64::from(rank)).is_multiple_of(ranks.div_ceil(MOST_SHORT_TERMS));
                from_f32(if has_term { (1 + (bits >> 32) % LARGEST_SHORT_TERM) as f32 } else { 0.0 })
            }
            (_, true) => from_f32(real),
            _ => (bits >> 32) as u16 & SHORT_FREE_BITS | SHORT_SET_BIT,
        };
        match element {
            ElementType::F16 => bytes.copy_from_slice(&short(|real| f16::from_f32(real).to_bits()).to_ne_bytes()),
            ElementType::BF16 => bytes.copy_from_slice(&short(|real| bf16::from_f32(real).to_bits()).to_ne_bytes()),
            ElementType::F32 => bytes.copy_from_slice(&real.to_ne_bytes()),
            ElementType::F64 => bytes.copy_from_slice(&f64::from(real).to_ne_bytes()),
            ElementType::C64 => bytes.copy_from_slice(bytemuck::bytes_of(&Complex::new(real, imaginary))),
            ElementType::C128 => {
                bytes.copy_from_slice(bytemuck::bytes_of(&Complex::<f64>::new(real.into(), imaginary.into())))
            }
            // Integers wrap. Factors are odd, so that their product does not become zero.
            _ => bytes.copy_from_slice(&(bits.rotate_left(32) | u64::from(multiplies)).to_ne_bytes()[..bytes.len()]),
        }
    }
}

/// Compares a region of the buffer `found` with what the part's claim expects there, after a run on the filled inputs.
pub fn compare(part: &Schedule, expected: &Expected, found: &[u8]) -> Result<()> {
    let Expected { region, ranks, offset } = expected;
    let Some(claim) = &part.claim else { return Ok(()) };
    let Some((source, _)) = claim.buffers else { return Ok(()) };
    let element = part.buffer(source).element;
    let size = element.size();
    let reduction = claim.op.as_ref().and_then(|op| BuiltInReduction::new(op, element));
    let mut wanted = Arena::new(BLOCK_ELEMENTS * size as u64, "verifying")?;
    let mut operand = Arena::new(BLOCK_ELEMENTS * size as u64, "verifying")?;
    for first in (0..region.len()).step_by(BLOCK_ELEMENTS as usize) {
        fill(wanted.bytes(), part, ranks.start, source, offset + first);
        if let Some(reduction) = reduction {
            for rank in ranks.clone().skip(1) {
                fill(operand.bytes(), part, rank, source, offset + first);
                reduction.apply(wanted.span(), operand.span(), wanted.span());
            }
        }
        let block = region.slice(first..region.len().min(first + BLOCK_ELEMENTS));
        let found = &found[block.start as usize * size..block.end as usize * size];
        let mut pairs = found.chunks(size).zip(wanted.bytes().chunks(size));
        if let Some(wrong) = pairs.position(|(found, wanted)| !is_equal(element, found, wanted)) {
            let place = part.show(block.slice(wrong as u64..wrong as u64 + 1));
            let (rank, collective) = (part.ranks[0].id, claim.collective);
            return Err(Error::failed(format!("wrong data: on rank {rank}, {place} is not what {collective} gives")));
        }
    }
    Ok(())
}

/// Compares the buffer `found` with what an `ensure` about the results says, after a run on the filled inputs.
pub fn compare_ensured(part: &Schedule, ensure: &Ensure, found: &[u8]) -> Result<()> {
    let Ensure { region, source, owner, origin, .. } = *ensure;
    let size = part.buffer(source.buffer).element.size();
    let mut wanted = vec![0; size];
    let is_wrong = |&position: &u64| {
        fill(&mut wanted, part, owner, source.buffer, part.layouts.address(source, position));
        found[part.layouts.address(region, position) as usize * size..][..size] != wanted
    };
    let Some(position) = (0..region.len()).find(is_wrong) else { return Ok(()) };
    let (rank, element) = (part.ranks[0].id, part.show_element(source, position));
    let message = format!("wrong data: on rank {rank}, what should be {element} of rank {owner} is not");
    Err(Error::failed(message).with(|diagnostic| part.point(diagnostic, Some(rank), origin, "claimed here")))
}

/// The sign of a complex product's zero depends on the order of its factors, so those are compared as numbers.
fn is_equal(element: ElementType, a: &[u8], b: &[u8]) -> bool {
    match element {
        ElementType::C64 => bytemuck::pod_read_unaligned::<[f32; 2]>(a) == bytemuck::pod_read_unaligned::<[f32; 2]>(b),
        ElementType::C128 => bytemuck::pod_read_unaligned::<[f64; 2]>(a) == bytemuck::pod_read_unaligned::<[f64; 2]>(b),
        _ => a == b,
    }
}
