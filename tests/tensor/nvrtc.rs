//! The CUDA kernels compile, which NVRTC can show without a GPU.

#[test]
#[ignore = "needs NVRTC, which tools/test installs"]
fn kernels_compile() {
    goalc_device::compile::assert_compiles(goalc_tensor::kernel::cuda::modules());
}
