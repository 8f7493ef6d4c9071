"""The exceptions that cosyserve raises. Each message names the cause and, where there is one, the remedy."""


class CosyserveError(Exception):
    """The base of every error that cosyserve raises on purpose."""


class InvalidRequestError(CosyserveError, ValueError):
    """The caller's input can't be used. `param` names the argument at fault."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.param = param


class VoiceNotFoundError(InvalidRequestError):
    """No voice has that name."""


class VoiceExistsError(InvalidRequestError):
    """A stored voice has that name, and it wasn't to be replaced."""


class ConfigurationError(CosyserveError):
    """A device, dtype or package that was asked for isn't available."""


class CheckpointError(CosyserveError):
    """A model's file is missing, cut off, or doesn't match the model's settings."""


class GenerationError(CosyserveError):
    """A request failed after it was accepted. The engine keeps serving."""


class InvalidLogitsError(GenerationError):
    """The LM gave NaN, +inf, or no finite value for the next token."""


class InvalidAudioError(GenerationError):
    """The flow or the vocoder gave values that are not finite."""


class CapacityError(GenerationError):
    """A segment needs more cache memory than the engine has."""


class OverloadedError(CosyserveError):
    """The queue is full, or too slow. Nothing was started, so it can be sent again, in `retry_after` seconds."""

    def __init__(self, message: str = "", retry_after: float = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class EngineUnavailableError(CosyserveError):
    """The engine takes no requests for now: it is paused, released, scrambled or being updated."""


class WeightsMismatchError(CosyserveError):
    """The weights differ from their snapshot. `tensors` names those that do."""

    def __init__(self, message: str, tensors: list[str] | None = None) -> None:
        super().__init__(message)
        self.tensors = tensors or []


class EngineClosedError(CosyserveError):
    """The engine was closed, its loop has died, or this process was forked from the one that has it."""
