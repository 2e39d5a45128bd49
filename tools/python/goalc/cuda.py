"""What goalc holds and has queued on a GPU. Each function takes a device such as `"cuda"` or `"cuda:1"`."""

from typing import Any

from . import _devices, _native

__all__ = ["device_count", "release_memory", "synchronize", "take_peak_memory"]


def _gpu(device: Any) -> int:
    if (gpu := _devices.gpu_named(device)) is None:
        raise ValueError(f"{device!r} is not a GPU")
    return gpu


def device_count() -> int:
    """The GPUs that the process can use, which are none without a driver."""
    return _native.count_gpus()


def synchronize(device: Any = "cuda") -> None:
    """Waits for the work that has been queued."""
    _native.synchronize(_gpu(device))


def release_memory(device: Any = "cuda") -> None:
    """Gives the memory that no tensor uses back to the driver, for other libraries to take."""
    _native.release_memory(_gpu(device))


def take_peak_memory(device: Any = "cuda") -> int:
    """The most bytes that goalc's tensors and workspace have taken at once since the last call."""
    return _native.take_peak_memory(_gpu(device))
