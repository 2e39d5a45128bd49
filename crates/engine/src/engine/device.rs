//! Where kernels run.

use std::str::FromStr;

use goalc_base::{Error, Result};

/// Where an [`Engine`](super::Engine) runs its kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Device {
    /// On the current rayon pool.
    #[default]
    Cpu,
    /// On the first NVIDIA GPU that the process can see. The ranks of a host take its GPUs in turn.
    Cuda,
}

impl Device {
    /// Says why the device cannot be used, if it cannot.
    #[doc(hidden)]
    pub fn ensure_usable(self) -> Result<()> {
        match self {
            Self::Cpu => Ok(()),
            #[cfg(feature = "cuda")]
            Self::Cuda => goalc_device::Gpu::count().map(drop),
            #[cfg(not(feature = "cuda"))]
            Self::Cuda => Err(Error::failed("cannot use a GPU: this goalc was built without the feature `cuda`")),
        }
    }
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_ascii_lowercase().as_str() {
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda),
            _ => Err(Error::usage(format!("unknown device `{name}`: kernels run on cpu or cuda"))),
        }
    }
}
