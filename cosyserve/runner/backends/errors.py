"""The one error of the back ends."""

from cosyserve.errors import ConfigurationError


class BackendError(ConfigurationError):
    """A graph can't be exported, built, loaded or run. In a step, the loop reports it as a GenerationError."""
