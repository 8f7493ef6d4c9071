"""Late imports, since GPU boxes are often bare and speaking at the model's own rate needs none of these."""

import importlib
import os
from typing import Any

from cosyserve.blame import rule_out_shortage
from cosyserve.errors import ConfigurationError


def need(package: str, purpose: str, extra: str = "") -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        rule_out_shortage(error, f"the package {package}")
        if isinstance(error, ModuleNotFoundError) and extra:
            raise ConfigurationError(f"{purpose} needs {error.name}: pip install 'cosyserve[{extra}]'") from error
        if isinstance(error, ModuleNotFoundError) and error.name == package:
            raise ConfigurationError(f"{purpose} needs {package}: pip install {package}") from error
        raise ConfigurationError(
            f"{purpose} needs {package}, which can't be imported ({error}). Reinstall it."
        ) from error


def need_onnxruntime(purpose: str) -> Any:
    """The one way to import it: its telemetry stays off unless the user sets ORT_DISABLE_TELEMETRY=0."""
    off = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"  # read once, on import
    onnxruntime = need("onnxruntime", purpose)
    if off:  # all that can be done if the program had imported it before
        onnxruntime.disable_telemetry_events()
    return onnxruntime
