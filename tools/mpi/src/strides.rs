//! Derived datatypes as counts and strides, which the runtime packs piece by piece as it sends.

use std::ffi::c_int;

use goalc::schedule::{Axis, Layout, MAX_AXES};
use mpi::ffi::MPI_Datatype;

/// It is repeated in `shim.c`, with the limit.
#[derive(Default)]
#[repr(C)]
struct Strides {
    start: i64,
    axes: i64,
    counts: [i64; MAX_AXES],
    strides: [i64; MAX_AXES],
}

const _: () = assert!(MAX_AXES == 16);

unsafe extern "C" {
    fn goalc_add_strides(datatype: MPI_Datatype, found: &mut Strides, depth: c_int) -> bool;
}

/// The offset of the first byte of `count` elements that lie `extent` apart, and the addresses of all from there. There
/// are none if the type is irregular, runs backwards or may name a byte twice.
///
/// # Safety
/// The datatype must be live, and the elements must have data.
pub unsafe fn layout_of(datatype: MPI_Datatype, count: i64, extent: i64) -> Option<(isize, Layout)> {
    let mut found = Strides::default();
    // SAFETY: the caller promises it.
    unsafe { goalc_add_strides(datatype, &mut found, 0) }.then_some(())?;
    let inner = found.counts.into_iter().zip(found.strides).take(found.axes as usize);
    let axes = (count > 1).then_some((count, extent)).into_iter().chain(inner);
    let axes = axes.map(|(count, stride)| Some(Axis::Strided { count: count as u64, stride: stride.try_into().ok()? }));
    let layout = Layout { start: 0, axes: axes.collect::<Option<_>>()? }.simplified();

    let mut ascending = layout.axes.clone();
    ascending.sort_by_key(|axis| axis.offset(1));
    ascending.iter().try_fold(0, |reach, axis| (axis.offset(1) > reach).then(|| reach + axis.reach()))?;
    (layout.axes.len() <= MAX_AXES).then_some((found.start as isize, layout))
}
