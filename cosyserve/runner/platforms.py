"""The one place that decides device, dtype and kernels, for CUDA, ROCm, Apple MPS and CPUs."""

import functools
import gc
import logging
import os
import re
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

import torch

from cosyserve.errors import ConfigurationError
from cosyserve.heap import trim_heap
from cosyserve.runner.driver import why_no_cuda
from cosyserve.runner.kernels.native.check import computes_correctly
from cosyserve.runner.kernels.native.library import Library, NoKernelsError, load_library, runnable
from cosyserve.threads import limit_torch, on_passing_thread, usable_threads

logger = logging.getLogger(__name__)

DTYPES = ("auto", "float32", "bfloat16", "int8")


@dataclass(frozen=True)
class Platform:
    name: str  # cuda, rocm, mps or cpu
    device: torch.device
    dtype: torch.dtype
    native: Library | None = None  # a CPU's kernels, with 8-bit weights in the LM and the flow; the rest is float32
    trial: bool = True  # whether those are compared with float32, and get more bits where they need them
    triton: bool = False
    eager: bool = False  # only ever the user's choice
    fuse: bool = True  # fused kernels get a trial, where there are any
    static: bool = False  # steps are padded to buckets and run on fixed buffers, as graphs where there are any
    graph_type: type[torch.cuda.CUDAGraph] | None = None
    # Held through a capture, and by whatever may wait for the whole device on another thread.
    capture_lock: AbstractContextManager[object] = field(default_factory=threading.RLock, compare=False, repr=False)

    @property
    def is_gpu(self) -> bool:
        """Whether it has streams, events and graphs."""
        return self.device.type == "cuda"

    @property
    def page_dtype(self) -> torch.dtype:
        return torch.int16 if self.native else self.dtype

    @property
    def pitch_dtype(self) -> torch.dtype:
        """A GPU may run float32 as TF32, whose ten bits are too few for F0."""
        return torch.float64 if self.is_gpu else torch.float32

    def describe(self) -> str:
        if self.native:
            return f"cpu (cpu), int8, native kernels for {self.native.title} on {self.native.threads} threads"
        dtype = str(self.dtype).removeprefix("torch.")
        mode = "eager" if self.eager else "graphs" if self.graph_type else "no graphs on this device"
        return f"{self.name} ({self.device}), {dtype}, {'Triton' if self.triton else 'torch'} kernels, {mode}"

    def claim_thread(self) -> None:
        """For the thread that runs the steps. torch's own threads would spin on the cores that native kernels need."""
        limit_torch(1 if self.native else usable_threads())

    def wait(self) -> None:
        """For the current lane's work."""
        if self.is_gpu:
            torch.cuda.current_stream(self.device).synchronize()

    def probe(self) -> None:
        """Raises if the device takes no more work. After an illegal access, every CUDA call of the process fails."""
        if self.is_gpu:
            self.wait()
            torch.cuda.mem_get_info(self.device)  # which needs no memory, as running out of that is no such fault

    def release_memory(self) -> None:
        """Hands back what nothing uses any more."""
        gc.collect()  # a runner and its stepper refer to each other
        if self.device.type != "cpu":
            try:
                torch.get_device_module(self.device).empty_cache()
            except RuntimeError as error:  # so that an engine whose device has failed can still be closed
                logger.warning("%s can't give its memory back: %s", self.device, str(error))
        trim_heap()

    def free_memory(self) -> int:
        """Bytes that caches could still take."""
        self.release_memory()
        if self.is_gpu:
            return torch.cuda.mem_get_info(self.device)[0]
        if self.name == "mps":
            return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
        return _free_host_memory()


def _free_host_memory() -> int:
    def numbers(path: str, pattern: str) -> list[int]:
        return [int(found) for found in re.findall(pattern, Path(path).read_text())] if Path(path).exists() else []

    free = [1024 * kib for kib in numbers("/proc/meminfo", r"MemAvailable:\s+(\d+)")]
    used = sum(numbers("/sys/fs/cgroup/memory.stat", r"(?m)^anon (\d+)"))
    free += [limit - used for limit in numbers("/sys/fs/cgroup/memory.max", r"\d+")]  # a container's limit
    if not free and hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    return min(free, default=8 << 30)


def cpu_has_bfloat16() -> bool:
    """Whether the instruction set has it. Where it is emulated, it is several times slower than float32."""
    return torch.backends.mkldnn.is_available() and bool(torch.cpu._is_avx512_bf16_supported())


@functools.cache
def triton_works(device: torch.device) -> bool:
    """Tries a launch, since Triton also needs a C compiler at run time. Cached, so that it warns once."""
    try:
        from cosyserve.runner.kernels.ops import TritonOps

        with torch.cuda.device(device):  # Triton launches on the current one
            TritonOps().swiglu(torch.ones(1, 2, device=device)).item()
    except Exception as error:
        logger.warning(
            "Triton can't be used (%s: %s), so the slower torch kernels run instead. "
            "To fix it: pip install triton, and install a C compiler.",
            type(error).__name__,
            error,
        )
        return False
    return True


def _native_kernels() -> Library | None:
    """The best that work here."""
    cause = ""
    for instructions in runnable():
        try:
            library = load_library(instructions, usable_threads())
            if not on_passing_thread(functools.partial(computes_correctly, library)):
                raise NoKernelsError(f"those for {library.title} give wrong results here. Please report that")
        except NoKernelsError as error:
            cause = cause or str(error)
            continue
        if cause:
            logger.warning("The native kernels for %s run, since the faster ones can't: %s.", library.title, cause)
        return library
    cause = cause or "this CPU has neither AVX2 nor Arm's dot products"
    logger.warning("The native kernels can't be used, so torch runs in float32, which is much slower: %s.", cause)
    return None


def _choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        if name == "cpu" and (cause := why_no_cuda()):
            logger.warning("The CPU is used, which is much slower than a GPU. %s", cause)
    if not (match := re.fullmatch(r"cpu|mps|(?:cuda|rocm)(?::(\d+))?", name)):
        raise ConfigurationError(f"Unknown device {name!r}. Use auto, cpu, mps, cuda or cuda:N (also for ROCm).")
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return torch.device(name)
    index, count = int(match[1] or 0), torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "mps" or index >= count:
        remedy = (name.startswith("cuda") and why_no_cuda()) or "Try --device auto."
        raise ConfigurationError(f"The device {name} isn't available to torch {torch.__version__}. {remedy}")
    return torch.device("cuda", index)


def choose_platform(device: str = "auto", dtype: str = "auto", eager: bool = False, fuse: bool = True) -> Platform:
    if dtype not in DTYPES:
        raise ConfigurationError(f"Unknown dtype {dtype!r}. Use one of {', '.join(DTYPES)}.")
    where = _choose_device(device)
    gpu = where.type == "cuda"
    name = "rocm" if gpu and torch.version.hip else where.type
    if dtype == "int8" and name != "cpu":
        raise ConfigurationError(f"int8 is for CPUs. On {name}, use --dtype auto.")
    # Never float16: the flow's activations overflow it.
    if gpu:
        has_bfloat16 = name == "rocm" or torch.cuda.get_device_capability(where) >= (8, 0)
    else:
        has_bfloat16 = name == "cpu" and cpu_has_bfloat16()
    if dtype == "bfloat16" and not has_bfloat16:
        logger.warning("This %s device may have no bfloat16 instructions; --dtype auto is likely much faster.", name)
    narrow = dtype == "bfloat16" or (gpu and has_bfloat16 and dtype == "auto")
    return Platform(
        name,
        where,
        torch.bfloat16 if narrow else torch.float32,
        native=_native_kernels() if name == "cpu" and dtype in ("auto", "int8") else None,
        trial=dtype == "auto",
        triton=name == "cuda" and triton_works(where),
        eager=eager,
        fuse=fuse,
        static=gpu and not eager,
        graph_type=torch.cuda.CUDAGraph if gpu and not eager else None,
    )
