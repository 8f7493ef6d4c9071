"""The kernels of instruction sets that this CPU lacks: AVX-512 through SIMDe's headers, and Arm under QEMU."""

import contextlib
import os
import shutil
import struct
import subprocess
from pathlib import Path

import pytest
import torch

from cosyserve.runner.kernels.native.build import INSTRUCTION_SETS, SYSTEMS, compile_sources, library_path
from cosyserve.runner.kernels.native.library import LAYOUTS, Library, runnable

SETS = {each.name: each for each in INSTRUCTION_SETS}
SIMDE = Path("/usr/include/simde")
ARM_LIBC = Path("/usr/aarch64-linux-gnu")


class Replayed:
    """A Library whose calls go to replay.c."""

    def __init__(self, process):
        self._process = process

    def output(self, *shape):
        return torch.empty(shape)

    def run(self, name, *arguments):
        storages = {a.untyped_storage().data_ptr(): a.untyped_storage() for a in arguments if torch.is_tensor(a)}
        buffers = [torch.empty(0, dtype=torch.uint8).set_(storage).numpy() for storage in storages.values()]
        send = self._process.stdin.write
        send(struct.pack("3q", list(LAYOUTS).index(name), len(buffers), len(arguments)))
        for buffer in buffers:
            send(struct.pack("q", len(buffer)) + buffer.tobytes())
        starts = [a.untyped_storage().data_ptr() if torch.is_tensor(a) else None for a in arguments]
        values = [a.data_ptr() - s if torch.is_tensor(a) else a or 0 for a, s in zip(arguments, starts, strict=True)]
        packed = struct.pack(LAYOUTS[name], *values)
        for index, start in enumerate(starts):
            send(struct.pack("q", -1 if start is None else list(storages).index(start)) + packed[8 * index :][:8])
        self._process.stdin.flush()
        for buffer in buffers:
            assert self._process.stdout.readinto(buffer) == len(buffer), "the emulated kernel crashed"


def _need(found, package):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs Debian's {package}")


@contextlib.contextmanager
def library_for(name, folder):
    instructions = SETS[name]
    if instructions in runnable():
        yield Library(library_path(instructions), name, 2)
    elif SETS["avx2"] not in runnable():
        pytest.skip("the other instruction sets are emulated on AVX2")
    elif name == "vnni":
        _need(SIMDE.exists(), "libsimde-dev")
        (folder / "simde").symlink_to(SIMDE)
        flags = "-shared", "-fPIC", "-DSIMDE_ENABLE_NATIVE_ALIASES", "-include", f"{folder}/simde/x86/avx512/dpbusd.h"
        headers = [
            word for part in ("set1", "loadu", "dpwssd") for word in ("-include", f"{folder}/simde/x86/avx512/{part}.h")
        ]
        compile_sources(
            instructions._replace(flags=SETS["avx2"].flags), SYSTEMS["linux"], [*flags, *headers], folder / "vnni.so"
        )
        yield Library(folder / "vnni.so", name, 2)
    else:
        _need(shutil.which("qemu-aarch64") and ARM_LIBC.exists(), "qemu-user and libc6-arm64-cross")
        replay = [f"-DKERNELS={','.join(LAYOUTS)}", str(Path(__file__).with_name("replay.c"))]
        compile_sources(instructions, SYSTEMS["linux"], replay, folder / "neon")
        command = ["qemu-aarch64", "-cpu", "neoverse-n1", "-L", ARM_LIBC, folder / "neon"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            yield Replayed(process)
