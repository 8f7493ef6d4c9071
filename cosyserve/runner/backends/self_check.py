"""Before a back end serves anyone, it runs one chunk against torch."""

import torch

from cosyserve.models.config import CHUNK_FRAMES
from cosyserve.runner.backends.binding import Binding
from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.graph import ROWS, Graph
from cosyserve.runner.graphs import ROUNDED_TOLERANCE, worst_row_error

SIZES = {ROWS: 3, "frames": CHUNK_FRAMES, "past": 2 * CHUNK_FRAMES}  # a first, a steady and a last chunk
EXACT_TOLERANCE = 1e-3


def self_check(graph: Graph, binding: Binding, device: torch.device, exact: bool) -> str:
    """The figures, as words. Each is the worst row's ‖ours - torch's‖ / ‖torch's‖. Moves the graph to `device`."""
    inputs = [tensor.to(device) for tensor in graph.example(SIZES)]
    errors = {}
    for port, ours, theirs in zip(
        graph.signature.outputs, binding(*inputs), graph.step.to(device)(*inputs), strict=True
    ):
        errors[port.name] = worst_row_error(ours, theirs)
    tolerance = EXACT_TOLERANCE if exact else ROUNDED_TOLERANCE
    figures = ", ".join(f"{name} {error:.1e}" for name, error in errors.items()) + f"; the limit is {tolerance:.0e}"
    if not all(error <= tolerance for error in errors.values()):  # which a NaN fails too
        raise BackendError(f"It failed its self-check against torch (errors: {figures}).")
    return f"errors against torch: {figures}"
