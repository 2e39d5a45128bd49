//! Refuses a text file whose entries, all taken together, fit more than one reading. Each message names the option that
//! settles it. `headerless` notes which readings the first lines leave open.

use super::header::{Base, Header};
use super::tally::{IndexRange, Tally};
use super::{Fault, Reading};

pub fn ensure_unambiguous(header: &Header, all: &Tally) -> Reading<()> {
    let readings = &header.other_readings;
    if readings.size.as_ref().is_some_and(|size| fits_as_size(size, header, all)) {
        let cause = format!(
            "this line could be an entry, or the shape and the number of the {} entries that follow: \
             say --read-as entries or --read-as sized",
            all.entries - 1
        );
        return Err(Fault::At(readings.first_line, cause));
    }
    if readings.table && !all.has_fraction {
        let choices = match header.order {
            1 => "a graph's edges (--read-as edges), a vector's indices and values (--read-as entries)",
            _ => "indices and a value (--read-as entries), indices alone (--read-as pattern)",
        };
        let cause = format!(
            "all columns hold whole numbers, so the lines could be {choices} \
             or the rows of a dense table (--read-as rows): say which"
        );
        return Err(Fault::At(readings.first_line, cause));
    }
    if header.base == Base::DetectedIfModesAgree {
        ensure_modes_agree(&all.ranges)?;
    }
    Ok(())
}

/// Whether the numbers of the first line, which was parsed as an entry, bound and count the other entries.
fn fits_as_size(size: &[u64], header: &Header, all: &Tally) -> bool {
    let Some((&count, extents)) = size.split_last() else { return false };
    let bounds_mode = |mode: usize| extents[mode] >= all.ranges[mode].largest + header.base.stated(mode).unwrap_or(0);
    // An empty tensor is the same tensor as one with a single zero.
    count > 0 && count == all.entries - 1 && (0..header.order).all(bounds_mode)
}

fn ensure_modes_agree(ranges: &[IndexRange]) -> Reading<()> {
    let with_zero = ranges.iter().position(|range| range.least == 0);
    let without_zero = ranges.iter().position(|range| range.least > 0);
    let (Some(with_zero), Some(without_zero)) = (with_zero, without_zero) else { return Ok(()) };
    let by_mode: Vec<&str> = ranges.iter().map(|range| if range.least == 0 { "0" } else { "1" }).collect();
    Err(Fault::whole(format!(
        "mode {} has an index 0 and mode {} has none, so the base is ambiguous: \
         say --index-base 0 if all modes count from 0, or --index-base {} if each has its own base",
        with_zero + 1,
        without_zero + 1,
        by_mode.join(",")
    )))
}
