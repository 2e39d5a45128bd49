//! Where a tensor lies, and how it is moved.

use std::fmt;
use std::str::FromStr;

use goalc_base::{Error, Result};

use super::tensor::Tensor;

/// Where a tensor lies, and so where the kernels that read it run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Device {
    /// In the host's memory. Kernels run on the current rayon pool.
    #[default]
    Cpu,
    /// On an NVIDIA GPU. Unless one is named, it is the first that the process can see, and the ranks of a host take
    /// its GPUs in turn.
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

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Cpu { "cpu" } else { "cuda" })
    }
}

impl Tensor {
    /// Where its values lie.
    pub fn device(&self) -> Device {
        #[cfg(feature = "cuda")]
        if self.resident().is_some() {
            return Device::Cuda;
        }
        Device::Cpu
    }

    /// The same tensor on a device. One that is there already is not copied.
    ///
    /// Results of tensors on a GPU stay there. Their kernels are queued, and only reading values on the host waits.
    ///
    /// ```no_run
    /// use goalc::tensor::{Device, Engine, Tensor};
    ///
    /// let a = Tensor::from_coordinates(&[2, 2], &[&[0u32, 1], &[1, 0]], vec![2.0, 3.0])?.to(Device::Cuda)?;
    /// let square = Engine::new().einsum("ij,jk->ik", &[&a, &a])?;
    /// assert_eq!(square.device(), Device::Cuda);
    /// assert_eq!(square.to_dense::<f64>()?, [6.0, 0.0, 0.0, 6.0]);
    /// # Ok::<(), goalc::Error>(())
    /// ```
    pub fn to(&self, device: Device) -> Result<Self> {
        device.ensure_usable()?;
        #[cfg(feature = "cuda")]
        match (self.resident(), device) {
            (Some(resident), Device::Cpu) => return resident.download(),
            (None, Device::Cuda) => return self.to_gpu(&goalc_device::Gpu::open(0)?),
            _ => {}
        }
        Ok(self.clone())
    }

    /// Whether a GPU can hold a tensor of this shape.
    #[doc(hidden)]
    pub fn fits_gpu(shape: &[u64]) -> bool {
        shape.iter().all(|&extent| extent <= u64::from(u32::MAX))
    }

    /// The same tensor where another lies.
    #[doc(hidden)]
    pub fn beside(&self, other: &Self) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if let Some(gpu) = other.gpu() {
            return self.to_gpu(gpu);
        }
        self.to(other.device())
    }

    /// Whether it may meet tensors of any device: it is on the host, and is one number or none, perhaps repeated.
    #[doc(hidden)]
    pub fn goes_anywhere(&self) -> bool {
        self.device() == Device::Cpu && (self.order() == 0 || self.values().len() <= 1)
    }
}
