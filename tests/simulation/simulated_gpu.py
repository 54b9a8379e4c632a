"""GPUs that compute on the CPU, so that the GPU's code path runs on any machine.

Each tensor's storage carries the name of the device that it would be on. Every torch call passes
through `_Devices`, which refuses what a real GPU refuses, runs the call on the CPU, and marks the
result. It refuses tensors on different devices in one call, and `.numpy()` of a GPU tensor; and for
Apple's GPU, float64 and pooling by uneven factors. Mixed precision is the CPU's own autocast, so
float16 really overflows. It counts the calls that would wait for the GPU.

Given a `memory`, it counts the bytes of the live tensors, and refuses more. Like torch, it keeps
the most that it has held until the cache is emptied. It tests no kernel, stream or NCCL.
"""

import json
import os
import threading
import weakref
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from unittest.mock import patch

import torch
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
VARIABLE = "FINET_SIMULATED_GPU"  # read by sitecustomize.py, in processes that a test starts
_NO_TENSOR_WORK = {"_parse_to", "__set__", "_has_compatible_shallow_copy_type"}
_WAITING = {"item", "tolist", "nonzero", "equal", "__bool__", "__float__", "__int__", "__index__"}
_this_thread = threading.local()


@dataclass
class Simulation:
    kind: str = "cuda"  # or mps
    count: int = 1
    precision: str = "bfloat16"  # or float16, as on a T4
    free_bytes: int = 2**33
    numbered_names: bool = False  # so that a record shows which GPU did the work
    bytes_sent: int = 0  # from the CPU to a GPU, so far
    waits: int = 0  # calls that would have waited for a GPU to finish its work, so far
    memory: int | None = None  # of the card, in place of `free_bytes`
    allocated: int = 0
    reserved: int = 0

    def allocate(self, size):
        if self.allocated + size > self.memory:
            raise torch.OutOfMemoryError("CUDA out of memory")
        self.allocated += size
        self.reserved = max(self.reserved, self.allocated)

    def empty_cache(self):
        self.reserved = self.allocated

    def free(self):
        return self.free_bytes if self.memory is None else self.memory - self.reserved

    def __str__(self):
        return "mps" if self.kind == "mps" else f"{self.count}-{self.precision}"

    def environment(self):
        """The variables under which another Python process has the same GPUs."""
        path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
        return {
            VARIABLE: json.dumps(asdict(self) | {"allocated": 0, "reserved": 0}),
            "PYTHONPATH": path,
        }


def _current_gpu():
    return getattr(_this_thread, "gpu", 0)


def _set_gpu(device):
    _this_thread.gpu = device if isinstance(device, int) else _numbered(device).index


@contextmanager
def _on_gpu(device):
    before = _current_gpu()
    _set_gpu(device)
    try:
        yield
    finally:
        _set_gpu(before)


def _numbered(device):
    device = torch.device(device)
    if device.type in ("cuda", "mps") and device.index is None:
        return torch.device(device.type, _current_gpu())
    return device


def _place(tensor):
    return getattr(tensor.untyped_storage(), "simulated_device", CPU)


def _tensors(values):
    """The tensors in nested arguments. It runs at each torch call, where `tree_leaves` is slow."""
    if isinstance(values, torch.Tensor):
        return [] if torch.nn.parameter.is_lazy(values) else [values]
    if isinstance(values, dict):
        values = list(values.values())
    if isinstance(values, (list, tuple)):
        return [tensor for value in values for tensor in _tensors(value)]
    return []


def _call_name(function):
    return function.__self__.__name__ if function.__name__ == "__get__" else function.__name__


def _refuse_mixed_devices(name, args, tensors, device):
    """A CPU tensor may meet GPU tensors only as a scalar, or as an index into one."""
    indexing = name in ("__getitem__", "__setitem__") and _place(args[0]) != CPU
    indices = {id(index) for index in _tensors(args[1])} if indexing else set()
    for tensor in tensors:
        excused = _place(tensor) == CPU and (tensor.ndim == 0 or id(tensor) in indices)
        if _place(tensor) != device and not excused:
            raise RuntimeError(f"{name}: found tensors on both {device} and {_place(tensor)}")


def _refuse_on_apple(name, args, results):
    if any(tensor.dtype == torch.float64 for tensor in results):
        raise TypeError(f"{name}: MPS does not support float64")
    if name == "adaptive_avg_pool2d":
        sides = zip(args[0].shape[2:], results[0].shape[2:], strict=True)
        if any(before % after for before, after in sides):
            raise RuntimeError("MPS pools only by whole factors")


class _Devices(TorchFunctionMode):
    def __init__(self, simulation):
        super().__init__()
        self.simulation = simulation

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = _call_name(function), dict(kwargs or {})
        tensors = _tensors((args, kwargs))
        if name in _NO_TENSOR_WORK or (name == "device" and not tensors):
            return function(*args, **kwargs)
        device = next((_place(tensor) for tensor in tensors if _place(tensor) != CPU), CPU)

        answers = {"device": device, "is_cpu": device == CPU, "is_cuda": device.type == "cuda"}
        if name in answers:
            return answers[name]
        if name in ("numpy", "__array__", "pin_memory") and device != CPU:
            raise TypeError(f"{name}: the tensor is on {device}; use .cpu() first")
        self.simulation.waits += name in _WAITING and device != CPU
        if name == "copy_":  # the one operation that may cross devices
            return function(*args, **kwargs)

        if name in ("to", "cpu", "cuda") and tensors:
            result, device = self._move(name, args, kwargs)
        else:
            _refuse_mixed_devices(name, args, tensors, device)
            kwargs.pop("pin_memory", None)
            if kwargs.get("device") is not None and str(kwargs["device"]) != "meta":
                device, kwargs["device"] = _numbered(kwargs["device"]), CPU
            result = function(*args, **kwargs)
        self._mark(name, args, _tensors(result), device)
        return result

    def _move(self, name, args, kwargs):
        tensor, copy = args[0], kwargs.pop("copy", False)
        wanted = args[1:] if name == "to" else (name,)
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*wanted, **kwargs)
        if wanted and isinstance(wanted[0], torch.Tensor):
            device = _place(wanted[0])
        device = _numbered(device or _place(tensor))
        if _place(tensor) == CPU and device != CPU:
            self.simulation.bytes_sent += tensor.nbytes
        self.simulation.waits += device != _place(tensor) and not non_blocking
        layout = layout or torch.preserve_format
        copy = copy or device != _place(tensor)
        return tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout), device

    def _mark(self, name, args, results, device):
        if device.type == "cpu":
            return
        if device.type != self.simulation.kind or device.index >= self.simulation.count:
            raise RuntimeError(f"{name}: there is no device {device}")
        if device.type == "mps":
            _refuse_on_apple(name, args, results)
        for tensor in results:
            storage = tensor.untyped_storage()
            if self.simulation.memory and not hasattr(storage, "simulated_device"):
                self.simulation.allocate(storage.nbytes())
                weakref.finalize(storage, self.simulation.allocate, -storage.nbytes())
            storage.simulated_device = device


def _cuda_functions(simulation):
    return {
        "is_available": lambda: True,
        "device_count": lambda: simulation.count,
        "current_device": _current_gpu,
        "set_device": _set_gpu,
        "device": _on_gpu,
        "get_device_name": lambda device="cuda": (
            "Simulated GPU" + (f" {_numbered(device).index}" if simulation.numbered_names else "")
        ),
        "get_device_capability": lambda device=None: (
            (7, 5) if simulation.precision == "float16" else (9, 0)
        ),
        "mem_get_info": lambda device=None: (simulation.free(), simulation.free()),
        "memory_reserved": lambda device=None: simulation.reserved,
        "memory_allocated": lambda device=None: simulation.allocated,
        "empty_cache": simulation.empty_cache,
        "is_current_stream_capturing": lambda: False,
        "default_generators": [torch.default_generator] * simulation.count,
    }


def _mps_functions(simulation):
    return {
        "recommended_max_memory": lambda: simulation.free_bytes,
        "driver_allocated_memory": lambda: 0,
        "empty_cache": simulation.empty_cache,
        "manual_seed": torch.default_generator.manual_seed,
    }


_EITHER_KIND = {
    "synchronize": lambda device=None: None,
    "get_rng_state": lambda device=None: torch.get_rng_state(),
    "set_rng_state": lambda state, device=None: None,
}


@contextmanager
def simulate(simulation):
    """Inside this block, and in the threads that start in it, torch sees these GPUs."""
    run_thread, start_autocast = threading.Thread.run, torch.autocast.__init__
    by_device = Optimizer._group_tensors_by_device_and_dtype

    def run_with_devices(thread):  # torch keeps its modes for each thread
        with _Devices(simulation):
            run_thread(thread)

    def autocast_on_cpu(self, device_type, *args, **kwargs):
        start_autocast(self, "cpu", *args, **kwargs)

    def by_simulated_device(*args, **kwargs):  # the real function is compiled, and sees the CPU
        groups = by_device(*args, **kwargs).items()
        return {(_place(group[0][0][0]), dtype): group for (_, dtype), group in groups}

    if simulation.kind == "cuda":
        patches = [patch.multiple(torch.cuda, **_cuda_functions(simulation), **_EITHER_KIND)]
    else:
        patches = [
            patch.multiple(torch.mps, **_mps_functions(simulation), **_EITHER_KIND),
            patch.multiple(torch.cuda, is_available=lambda: False, device_count=lambda: 0),
            patch.object(torch.backends.mps, "is_available", lambda: True),
        ]
    patches.append(patch.object(threading.Thread, "run", run_with_devices))
    patches.append(patch.object(torch.autocast, "__init__", autocast_on_cpu))
    grouping = staticmethod(by_simulated_device)
    patches.append(patch.object(Optimizer, by_device.__name__, grouping))
    for name in dir(Optimizer):
        if name.endswith("graph_capture_health_check"):  # it would ask the real driver
            patches.append(patch.object(Optimizer, name, lambda self: None))
    with ExitStack() as stack:
        for each in patches:
            stack.enter_context(each)
        stack.enter_context(_Devices(simulation))
        yield simulation
