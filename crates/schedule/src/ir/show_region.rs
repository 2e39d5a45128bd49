//! Regions as GOAL text that reads back to the same region.
//!
//! A region no longer knows how it was written. It is shown with subscripts along its buffer's axes where those can
//! express it, and with `strided` otherwise. Diagnostics and pictures cut long lists short, and `{:#}` does not.

use std::fmt::{self, Display};

use super::show::Shown;
use super::{Axis, Buffer, Layout, Region, Schedule};

/// The items of a list that a diagnostic or a picture shows.
const MAX_SHOWN_ITEMS: usize = 12;

impl Display for Shown<'_, Region> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(schedule, region) = *self;
        let buffer = schedule.buffer(region.buffer);
        if region.is_contiguous() && buffer.row_shape.is_empty() {
            return write!(f, "{}[{}..{}]", buffer.name, region.start, region.end);
        }
        f.write_str(&schedule.region_text(region, f.alternate()).0)
    }
}

impl Schedule {
    /// A region's text, and the shape that the text gives it.
    fn region_text(&self, region: Region, is_whole: bool) -> (String, Vec<u64>) {
        let buffer = self.buffer(region.buffer);
        let Region { start, end, .. } = region;
        let Some(layout) = self.layouts.get(region) else {
            let subscripted = with_subscripts(buffer, &Layout::dense(start, &[region.len()]), is_whole);
            return subscripted
                .unwrap_or_else(|| (format!("flat({})[{start}..{end}]", buffer.name), vec![region.len()]));
        };
        let whole = with_subscripts(buffer, layout, is_whole).unwrap_or_else(|| with_strides(buffer, layout, is_whole));
        if region.len() == layout.len() {
            whole
        } else {
            (format!("flat({})[{start}..{end}]", whole.0), vec![region.len()])
        }
    }

    /// A region as a kernel's argument, whose shape matters. `None` stands for one axis.
    pub(super) fn show_in_shape(&self, region: Region, shape: Option<&[u64]>, is_whole: bool) -> String {
        match (self.region_text(region, is_whole), shape) {
            ((text, natural), None) if natural.len() == 1 => text,
            ((text, _), None) => format!("flat({text})"),
            ((text, natural), Some(shape)) if natural == shape => text,
            ((text, _), Some(shape)) => format!("reshape({text}, {})", commas(shape)),
        }
    }

    /// One element of a buffer, as in `u[3, 0, 7]`.
    #[doc(hidden)]
    pub fn show_element(&self, region: Region, position: u64) -> String {
        let buffer = self.buffer(region.buffer);
        format!("{}[{}]", buffer.name, commas(coordinates(buffer, self.layouts.address(region, position))))
    }
}

fn commas<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

fn list(items: impl ExactSizeIterator<Item = u64>, is_whole: bool) -> String {
    if is_whole || items.len() <= MAX_SHOWN_ITEMS {
        return format!("[{}]", commas(items));
    }
    let more = items.len() - MAX_SHOWN_ITEMS;
    format!("[{}, and {more} more]", commas(items.take(MAX_SHOWN_ITEMS)))
}

fn coordinates(buffer: &Buffer, mut address: u64) -> Vec<u64> {
    let mut coordinates = Vec::new();
    for extent in buffer.row_shape.iter().rev() {
        coordinates.push(address % extent);
        address /= extent;
    }
    coordinates.push(address);
    coordinates.reverse();
    coordinates
}

fn with_subscripts(buffer: &Buffer, layout: &Layout, is_whole: bool) -> Option<(String, Vec<u64>)> {
    if layout.is_empty() {
        return buffer.row_shape.is_empty().then(|| (format!("{}[0..0]", buffer.name), vec![0]));
    } else if buffer.row_shape.is_empty() && layout.len() == 1 {
        return Some((format!("{}[{}..{}]", buffer.name, layout.start, layout.start + 1), vec![1]));
    }
    let first = coordinates(buffer, layout.start);
    let extents: Vec<u64> = [u64::MAX].into_iter().chain(buffer.row_shape.iter().copied()).collect();
    let unit = |along: usize| extents[along + 1..].iter().product::<u64>();
    let mut subscripts: Vec<String> = first.iter().map(u64::to_string).collect();
    // For each axis of the region, the last first: the buffer's axis along which it runs, and its count.
    let mut taken: Vec<(usize, u64)> = Vec::new();
    let mut pending: Vec<Axis> = layout.axes.iter().filter(|axis| axis.count() > 1).cloned().collect();
    while let Some(axis) = pending.pop() {
        let steps_by = |unit: u64| match &axis {
            Axis::Strided { stride, .. } => stride.is_multiple_of(unit),
            Axis::Listed(offsets) => offsets.iter().all(|offset| offset.is_multiple_of(unit)),
        };
        let along = (0..extents.len()).find(|&along| steps_by(unit(along)))?;
        let (start, unit, extent) = (first[along], unit(along), extents[along]);
        if axis.reach() == 0 || taken.iter().any(|&(other, _)| other == along) {
            return None;
        }
        let last = start.saturating_add(axis.reach() / unit);
        match axis {
            // An axis that runs on into further rows is two.
            Axis::Strided { count, stride } if last >= extent => {
                let in_row = extent / (stride / unit);
                if in_row < 2 || count <= in_row || !count.is_multiple_of(in_row) {
                    return None;
                }
                pending.push(Axis::Strided { count: count / in_row, stride: stride * in_row });
                pending.push(Axis::Strided { count: in_row, stride });
                continue;
            }
            Axis::Listed(_) if last >= extent => return None,
            Axis::Strided { stride, .. } if stride == unit => subscripts[along] = format!("{start}..{}", last + 1),
            Axis::Strided { stride, .. } => subscripts[along] = format!("{start}..{} by {}", last + 1, stride / unit),
            Axis::Listed(ref offsets) => {
                subscripts[along] = list(offsets.iter().map(|offset| start + offset / unit), is_whole);
            }
        }
        taken.push((along, axis.count()));
    }
    taken.reverse();
    let mut text = format!("{}[{}]", buffer.name, subscripts.join(", "));
    if !taken.is_sorted() {
        let order = taken.iter().map(|(along, _)| taken.iter().filter(|(other, _)| other < along).count());
        text = format!("permute({text}, {})", commas(order));
    }
    Some((text, if taken.is_empty() { vec![1] } else { taken.iter().map(|&(_, count)| count).collect() }))
}

/// A list is taken from an axis that has every offset up to its largest.
fn with_strides(buffer: &Buffer, layout: &Layout, is_whole: bool) -> (String, Vec<u64>) {
    let (mut counts, mut strides, mut subscripts) = (Vec::new(), Vec::new(), Vec::new());
    for axis in &layout.axes {
        let (count, stride, subscript) = match axis {
            Axis::Strided { count, stride } => (*count, *stride, "..".to_owned()),
            Axis::Listed(offsets) => (axis.reach() + 1, 1, list(offsets.iter().copied(), is_whole)),
        };
        counts.push(count);
        strides.push(stride);
        subscripts.push(subscript);
    }
    let mut text = format!("strided({}, {}, {counts:?}, {strides:?})", buffer.name, layout.start);
    if layout.strides().is_none() {
        text += &format!("[{}]", subscripts.join(", "));
    }
    (text, layout.shape())
}
