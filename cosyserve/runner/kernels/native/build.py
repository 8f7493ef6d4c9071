"""Compiles the C into one library for each instruction set, with the compiler in the `ziglang` package.

The package's build runs this file, so it imports nothing of ours.
"""

import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).parent / "c"
LIBRARIES = Path(__file__).parent / "lib"
FLAGS = ("-O3", "-std=gnu17", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden", "-Wno-psabi", "-g0")
GLIBC, MACOS = "2.28", "11.0"  # no newer than torch's own wheels need
SYSTEMS = {"linux": f"linux-gnu.{GLIBC}", "darwin": f"macos.{MACOS}", "win32": "windows-gnu"}


class InstructionSet(NamedTuple):
    name: str
    title: str
    machine: str
    flags: tuple[str, ...]
    needs: tuple[str, ...]  # keys of torch.cpu.get_capabilities()


_X86_V3 = ("avx2", "fma3", "bmi2", "f16c", "lzcnt")
INSTRUCTION_SETS = (  # the best first
    InstructionSet(
        "vnni",
        "AVX-512 VNNI",
        "x86_64",
        # Without fast_dpwssd, the compiler makes two instructions of that one.
        ("-mcpu=x86_64_v4+avx512vnni+fast_dpwssd", "-mprefer-vector-width=512"),
        (*_X86_V3, "avx512_f", "avx512_bw", "avx512_cd", "avx512_dq", "avx512_vl", "avx512_vnni"),
    ),
    InstructionSet("avx2", "AVX2", "x86_64", ("-mcpu=x86_64_v3",), _X86_V3),
    InstructionSet("neon", "NEON with dot products", "aarch64", ("-mcpu=generic+v8_2a+dotprod",), ("dot",)),
)


def this_machine() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def fingerprint() -> str:
    """Of the sources and this file. It is in each library's name, so that a stale one is never loaded."""
    digest = hashlib.sha256()
    for file in (*sorted(SOURCES.glob("*.[ch]")), Path(__file__)):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def library_path(instructions: InstructionSet, folder: Path = LIBRARIES) -> Path:
    return folder / f"{instructions.name}-{fingerprint()}{'.dll' if sys.platform == 'win32' else '.so'}"


def compile_sources(instructions: InstructionSet, system: str, flags: Sequence[str], target: Path) -> None:
    """The compiler's caches go beside the target, not in the user's home."""
    compiler = [sys.executable, "-m", "ziglang", "cc", "-target", f"{instructions.machine}-{system}"]
    options = [*FLAGS, f"-DKERNELS_{instructions.name.upper()}", *instructions.flags, *flags]
    caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(target.parent))
    command = [*compiler, *options, *map(str, sorted(SOURCES.glob("*.c"))), "-o", str(target)]
    subprocess.run(command, check=True, env=caches | dict(os.environ))


def build(folder: Path = LIBRARIES) -> list[Path]:
    """For this kind of machine, which may have none. Stale libraries in the folder are removed."""
    folder.mkdir(exist_ok=True)
    ours = [each for each in INSTRUCTION_SETS if each.machine == this_machine() and sys.platform in SYSTEMS]
    wanted = {library_path(each, folder): each for each in ours}
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for path, instructions in wanted.items():
            if not path.exists():
                draft = Path(scratch, path.name).absolute()
                compile_sources(instructions, SYSTEMS[sys.platform], ["-shared", "-fPIC"], draft)
                draft.replace(path)
    for path in folder.iterdir():
        if path.is_file() and path not in wanted:
            path.unlink()
    return list(wanted)


if __name__ == "__main__":
    build()
