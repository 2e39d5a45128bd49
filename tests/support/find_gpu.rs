//! Shared by the tests that need a GPU.

use std::io::Write;

use goalc::device::Gpu;

/// The first GPU, or a note that the test was skipped. Writing to the handle gets past the harness, which hides output.
#[expect(clippy::explicit_write)]
pub fn find_gpu() -> Option<Gpu> {
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    Gpu::open(0).inspect_err(|cause| writeln!(std::io::stderr(), "skipped {test}: {cause}").unwrap()).ok()
}
