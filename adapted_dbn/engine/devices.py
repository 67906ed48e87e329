"""Device capabilities, and the layout of trial slots on the devices."""

import dataclasses
import timeit

import jax
import joblib
import numpy as np
from jax.sharding import Mesh

from adapted_dbn.models.matmul import apply_weights
from adapted_dbn.platform.memory import get_available_bytes

_MAX_SLOTS_PER_DEVICE = 256
# While one worker uses the accelerator, the others compile, load and save.
_WORKERS_PER_ACCELERATOR = 4


@dataclasses.dataclass(frozen=True)
class DeviceLayout:
    """The devices, vmap width and thread count with which trials run concurrently."""

    devices: tuple[jax.Device, ...]  # Each call's trial slots are sharded over these.
    width: int = 1  # Maximum slots per device. Several slots are vmapped.
    threads: int = 1  # Concurrent calls.

    @property
    def mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), ("slots",))

    @property
    def is_on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    def get_available_bytes(self) -> int:
        """Return the available memory of one device. CPU devices divide the host's memory."""
        stats = None if self.is_on_cpu else self.devices[0].memory_stats()
        if stats:
            return stats["bytes_limit"] - stats["bytes_in_use"]
        return get_available_bytes() // len(self.devices)


def detect_device_layout() -> DeviceLayout:
    """Choose many vmapped slots per accelerator, or one slot per CPU core, as is fastest."""
    devices = tuple(jax.local_devices())
    if devices[0].platform != "cpu":
        return DeviceLayout(devices, _MAX_SLOTS_PER_DEVICE, _WORKERS_PER_ACCELERATOR)
    return DeviceLayout(devices, threads=max(1, joblib.cpu_count() // len(devices)))


def measure_matmul_rate(precision: str) -> float:
    """Measure the default device's operations per second on one large matrix product."""
    size = 1536 if jax.default_backend() == "cpu" else 8192
    matrix = jax.device_put(np.ones((size, size), np.float32))
    multiply = jax.jit(lambda a, b: apply_weights(a, b, precision))
    times = timeit.repeat(lambda: multiply(matrix, matrix).block_until_ready(), number=1, repeat=6)
    return 2 * size**3 / min(times)
