//! The inputs that stay on a GPU from one run to the next.

use std::any::Any;
use std::sync::{Mutex, Weak};

use goalc_tensor::kernel::cuda::GpuTensor;

/// The copies of the last run's inputs, for as long as the caller keeps those.
#[derive(Default)]
pub(super) struct Resident(pub Mutex<Vec<(Weak<dyn Any + Send + Sync>, GpuTensor)>>);

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Resident")
    }
}
