//! What the tensor kernels' work costs: the `[cpu]` and `[gpu]` sections of a machine file.
//!
//! The kernels, the planner and the division among ranks all choose by these figures, and have no others.

use serde::{Deserialize, Serialize};

/// The nanoseconds that tensor work on `f64` takes on one device.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct KernelCosts {
    /// Starting a kernel and waiting for it.
    pub call: f64,
    /// A multiply-add in a product of large dense matrices.
    pub gemm_multiply_add: f64,
    /// A multiply-add in a product of a sparse and a dense operand.
    pub vector_multiply_add: f64,
    /// A multiply-add in a product of two sparse operands.
    pub scalar_multiply_add: f64,
    /// Reading an element of a dense tensor and writing one.
    pub dense_element: f64,
    /// Moving an entry of a sparse tensor to its place in another order.
    pub sparse_entry: f64,
    /// A function such as `exp`, of one value.
    pub function: f64,
}

impl KernelCosts {
    /// One core of a server processor with AVX2 or AVX-512.
    pub const CORE: Self = Self {
        call: 1500.0,
        gemm_multiply_add: 0.045,
        vector_multiply_add: 0.15,
        scalar_multiply_add: 0.75,
        dense_element: 1.0,
        sparse_entry: 8.0,
        function: 4.0,
    };

    /// A data-centre GPU such as the H100.
    pub const GPU: Self = Self {
        call: 5000.0,
        gemm_multiply_add: 4e-5,
        vector_multiply_add: 4e-3,
        scalar_multiply_add: 0.012,
        dense_element: 5e-3,
        sparse_entry: 0.1,
        function: 8e-3,
    };

    /// Each cost with its key in a machine file.
    #[doc(hidden)]
    pub fn entries(&self) -> [(&'static str, f64); 7] {
        [
            ("call", self.call),
            ("gemm_multiply_add", self.gemm_multiply_add),
            ("vector_multiply_add", self.vector_multiply_add),
            ("scalar_multiply_add", self.scalar_multiply_add),
            ("dense_element", self.dense_element),
            ("sparse_entry", self.sparse_entry),
            ("function", self.function),
        ]
    }
}

/// The costs on both kinds of device.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct DeviceCosts {
    pub cpu: KernelCosts,
    pub gpu: KernelCosts,
}

impl Default for DeviceCosts {
    fn default() -> Self {
        Self { cpu: KernelCosts::CORE, gpu: KernelCosts::GPU }
    }
}
