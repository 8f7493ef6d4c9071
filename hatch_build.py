"""Compiles the native CPU kernels into a wheel, or for an editable install into the source tree."""

import platform
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = "cosyserve/runner/kernels/native"


class NativeKernels(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = runpy.run_path(str(Path(self.root, NATIVE, "build.py")))
        self._scratch = tempfile.TemporaryDirectory()
        try:
            libraries = script["build"](script["LIBRARIES"] if version == "editable" else Path(self._scratch.name))
        except (OSError, subprocess.CalledProcessError) as error:  # the engine warns too, at every start
            self.app.display_warning(f"The native kernels can't be built, so torch will run instead: {error}")
            return
        if libraries and version != "editable":
            system = {
                "linux": f"manylinux_{script['GLIBC']}_{script['this_machine']()}",
                "darwin": f"macosx_{script['MACOS']}_{platform.machine()}",
                "win32": f"win_{platform.machine().lower()}",
            }[sys.platform]
            build_data["force_include"] |= {str(path): f"{NATIVE}/lib/{path.name}" for path in libraries}
            build_data["pure_python"] = False
            build_data["tag"] = "py3-none-" + system.replace(".", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
