//! The CUDA kernels compile, which NVRTC can show without a GPU.

#[test]
#[ignore = "needs NVRTC, which tools/test installs"]
fn kernels_compile() {
    goalc_device::compile::assert_compiles(goalc_tensor::kernel::cuda::modules());
}

#[test]
#[ignore = "needs NVRTC, which tools/test installs"]
fn a_gpu_that_is_newer_than_nvrtc_gets_ptx() {
    let image = goalc_tensor::kernel::cuda::modules().last().unwrap().compile(990).unwrap();
    assert!(String::from_utf8_lossy(&image).contains(".visible .entry pass("));
}
