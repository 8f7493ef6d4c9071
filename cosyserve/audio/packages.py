"""Late imports, since GPU boxes are often bare and speaking at the model's own rate needs none of these."""

import importlib
from typing import Any

from cosyserve.errors import ConfigurationError


def need(package: str, purpose: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ConfigurationError(f"{purpose} needs {package}: pip install {package}") from error
