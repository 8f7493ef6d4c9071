"""Traces a graph's torch step into ONNX."""

import io
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from cosyserve.runner.backends.errors import BackendError
from cosyserve.runner.backends.graph import OPSET, Axis, Graph

INSTALL_ONNX = "pip install '.[onnx]' in cosyserve's folder"


def export(graph: Graph) -> bytes:
    """By TorchScript's tracer, which is many times quicker than torch.export and needs no onnxscript."""
    signature, file = graph.signature, io.BytesIO()
    try:
        import onnx
    except ImportError as error:
        raise BackendError(f"Exporting the {signature.network} needs the onnx package: {INSTALL_ONNX}.") from error
    ports = *signature.inputs, *signature.outputs
    dynamic = {p.name: {at: str(axis) for at, axis in enumerate(p.axes) if isinstance(axis, Axis)} for p in ports}
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")  # that the tracer is deprecated, and which constants it folded
            torch.onnx.export(
                graph.step,
                tuple(graph.example({name: size + 2 for name, size in signature.profile.least.items()})),
                file,  # type: ignore[arg-type]
                input_names=[port.name for port in signature.inputs],
                output_names=[port.name for port in signature.outputs],
                dynamic_axes=dynamic,
                opset_version=OPSET,
                dynamo=False,
            )
    except Exception as error:  # the exporter has no error type of its own for most faults
        raise BackendError(f"torch {torch.__version__} can't export the {signature.network}: {error}") from error
    data = file.getvalue()
    if onnx.TensorProto.DOUBLE in element_types(onnx.load_from_string(data).graph):
        raise BackendError(f"The {signature.network}'s graph holds float64, which TensorRT would silently demote.")
    return data


def element_types(graph: Any) -> Iterator[int]:
    """Of everything in an ONNX graph that brings a type in: ports, weights, constants and casts."""
    yield from (port.type.tensor_type.elem_type for port in (*graph.input, *graph.output))
    yield from (weight.data_type for weight in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t.data_type
            elif attribute.name in ("to", "dtype"):
                yield attribute.i
