"""Piper's voices as teachers: the durations they predict, and their speech at durations we choose."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

TEACHER_RATE = 22050
TEACHER_HOP = 256
FRAMES_PER_TOKEN = TEACHER_RATE / TEACHER_HOP / 25


def _session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


class Teacher:
    """A Piper voice cut in two at its `Ceil` node, whose input is the frames per phoneme id."""

    def __init__(self, name: str) -> None:
        stem = f"en/en_US/{name}/medium/en_US-{name}-medium.onnx"
        settings = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{stem}.json")).read_text())
        self._ids: dict[str, list[int]] = settings["phoneme_id_map"]
        model = onnx.load(hf_hub_download("rhasspy/piper-voices", stem))
        (ceil,) = (node for node in model.graph.node if node.op_type == "Ceil")
        frames = onnx.helper.make_tensor_value_info(ceil.output[0], onnx.TensorProto.FLOAT, [1, 1, "ids"])
        model.graph.value_info.append(frames)
        inputs = [value.name for value in model.graph.input]
        cut = onnx.utils.Extractor(model)
        self._frames_name = frames.name
        self._timing = _session(cut.extract_model(inputs, [frames.name]))
        self._speech = _session(cut.extract_model([*inputs, frames.name], [model.graph.output[0].name]))

    def _feed(self, pieces: Sequence[str]) -> tuple[dict[str, NDArray[np.generic]], list[int]]:
        """The graph's inputs, and where each piece's ids end. Piper pads after every symbol but `$`."""
        ids: list[int] = []
        ends = []
        for piece in pieces:
            for symbol in piece:
                ids += self._ids[symbol] + ([] if symbol == "$" else self._ids["_"])
            ends.append(len(ids))
        scales = np.array([0.2, 1.0, 0.0], np.float32)  # acoustic noise, tempo, duration noise
        return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": scales}, ends

    def durations(self, pieces: Sequence[str]) -> list[float]:
        """How many tokens the teacher would spend on each piece of a phoneme string."""
        feed, ends = self._feed(pieces)
        frames = self._timing.run(None, feed)[0][0, 0]
        return [float(part.sum()) / FRAMES_PER_TOKEN for part in np.split(frames, ends[:-1])]

    def speak(self, pieces: Sequence[str], tokens: Sequence[int]) -> NDArray[np.float32]:
        """24 kHz speech in which each piece lasts exactly its number of tokens."""
        feed, ends = self._feed(pieces)
        parts = np.split(self._timing.run(None, feed)[0][0, 0], ends[:-1])
        shares = np.concatenate([part / part.sum() * count for part, count in zip(parts, tokens, strict=True)])
        edges = np.round(np.cumsum(shares) * FRAMES_PER_TOKEN)
        feed[self._frames_name] = np.diff(edges, prepend=0).astype(np.float32)[None, None]
        audio = soxr.resample(self._speech.run(None, feed)[0].ravel(), TEACHER_RATE, 24000)
        length = 960 * sum(tokens)
        return np.asarray(np.pad(audio, (0, max(0, length - len(audio))))[:length], np.float32)
