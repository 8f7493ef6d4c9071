"""Reading upstream's `.pt` files as plain tensors, and filling a network from them."""

import logging
import pickle
import struct
import sys
import zipfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

import torch
from torch import Tensor

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_library, rule_out_shortage
from cosyserve.errors import CheckpointError, ConfigurationError
from cosyserve.models.flow import Flow
from cosyserve.models.lm import Lm
from cosyserve.models.open_file import OpenFile
from cosyserve.models.tensor_names import Part, parts
from cosyserve.models.vocoder import Vocoder

logger = logging.getLogger(__name__)

N = TypeVar("N", Lm, Flow, Vocoder)

_ZIP_HEADER = struct.Struct("<26xHH")  # it ends in the lengths of the two fields that follow it
_WEIGHT_NORM = (
    (".parametrizations.weight.original0", ".parametrizations.weight.original1"),
    (".weight_g", ".weight_v"),
)


def load_plain(path: Path, file: BinaryIO | None = None, device: str = "cpu") -> Any:
    """Runs nothing in the file. Any error but a ConfigurationError is the file's fault."""
    load = partial(torch.load, map_location=device, weights_only=True, mmap=False)
    try:
        return load(file or path)
    except Exception as error:
        rule_out_shortage(error, path)
        rule_out_library(lambda: load(ASSETS / "starter" / "hift.pt"), "torch")
        raise


class FileTensors(Mapping[str, Tensor]):
    """Each is read when it is asked for, so that a whole file is never in memory."""

    def __init__(self, file: OpenFile, on_meta: dict[str, Tensor]) -> None:
        self._file, self._on_meta = file, on_meta

    def __getitem__(self, name: str) -> Tensor:
        like = self._on_meta[name]
        span = 1 + sum((size - 1) * step for size, step in zip(like.shape, like.stride(), strict=True))
        values = torch.empty(span if like.numel() else 0, dtype=like.dtype)
        start = like.untyped_storage()._checkpoint_offset + like.storage_offset() * like.itemsize  # type: ignore
        self._file.read_into(values.view(torch.uint8).numpy().data, int(start))
        return values.as_strided(like.shape, like.stride())

    def __contains__(self, name: object) -> bool:
        return name in self._on_meta

    def __iter__(self) -> Iterator[str]:
        return iter(self._on_meta)

    def __len__(self) -> int:
        return len(self._on_meta)


def _raw_records(file: BinaryIO) -> set[tuple[int, int]]:
    """The start and size of each of the archive's records that this machine can take as it lies."""
    found = set()
    with zipfile.ZipFile(file) as archive:
        for record in archive.infolist():
            if record.filename.endswith("/byteorder") and archive.read(record) != sys.byteorder.encode():
                return set()
            if record.compress_type == zipfile.ZIP_STORED:
                file.seek(record.header_offset)
                start = record.header_offset + _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(file.read(_ZIP_HEADER.size)))
                found.add((start, record.file_size))
    return found


def _lies_raw(tensor: Tensor, records: set[tuple[int, int]]) -> bool:
    """torch computes where its own writer would have put it, which is wrong in a file that was zipped again."""
    if tensor.layout != torch.strided or tensor.is_neg():
        return False
    return (tensor.untyped_storage()._checkpoint_offset, tensor.untyped_storage().nbytes()) in records


def _state_dict(opened: OpenFile, device: str) -> dict[str, Tensor]:
    opened.file.seek(0)
    stored = load_plain(opened.path, opened.file, device)
    if not isinstance(stored, Mapping):
        raise CheckpointError(f"{opened.path} holds a {type(stored).__name__}, not a state dict.")
    return {str(name).removeprefix("generator."): value for name, value in stored.items() if isinstance(value, Tensor)}


def read_tensors(path: Path) -> Mapping[str, Tensor]:
    """The tensors of a state dict. Nothing in the file is run."""
    opened = OpenFile(path)
    try:
        if records := _raw_records(opened.file):  # or even on the meta device, torch would swap bytes, and crash
            on_meta = _state_dict(opened, "meta")
            if all(_lies_raw(tensor, records) for tensor in on_meta.values()):
                return FileTensors(opened, on_meta)
        whole = _state_dict(opened, "cpu")
    except (CheckpointError, ConfigurationError):
        raise
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path} is not a plain state dict: it holds code or other objects. "
            "It was not run. Download it again, or save its tensors alone."
        ) from error
    except Exception as error:  # a damaged archive fails in whichever way its damage leads to
        rule_out_shortage(error, path)
        raise CheckpointError(
            f"{path} can't be read; it may be cut off, or a Git LFS pointer. Download it again. ({error})"
        ) from error
    logger.warning("%s isn't as torch.save writes plain tensors, so it is read whole, which takes more memory.", path)
    return {name: tensor for name, tensor in whole.items() if tensor.layout == torch.strided and not tensor.is_meta}


def _read(tensors: Mapping[str, Tensor], part: Part, origin: str) -> Tensor:
    tensor = tensors.get(part.name)
    stem = part.name.removesuffix(".weight")
    for gain_name, direction_name in _WEIGHT_NORM:
        if tensor is None and stem + gain_name in tensors and stem + direction_name in tensors:
            direction = tensors[stem + direction_name].float()
            gain = _read(tensors, Part(stem + gain_name, (len(direction),) + (1,) * (direction.dim() - 1)), origin)
            # Summed in float64, so that every CPU gets the same weights, and so the same key for a plan.
            tensor = direction * (gain / direction.flatten(1).double().norm(dim=1).float().view_as(gain))
    if tensor is None:
        raise CheckpointError(f"{origin} has no tensor {part.name}. Is it from a CosyVoice3 model of these sizes?")
    if tuple(tensor.shape) != part.shape:
        raise CheckpointError(
            f"{origin} doesn't match the model's settings: {part.name} is {tuple(tensor.shape)}, not {part.shape}."
        )
    return tensor


class StoredNetwork(Generic[N]):
    """A network on the meta device, and the tensors that fill it. `origin` names their file in errors."""

    def __init__(self, network: N, tensors: Mapping[str, Tensor], origin: str) -> None:
        self.network: N = network
        self._tensors, self._origin = tensors, origin
        self._layout = parts(network)
        _refuse_extra_layers(tensors, {part.name for found in self._layout.values() for part in found}, origin)

    def read(self, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        """One of the network's parameters."""
        sizes = [part.shape[0] for part in self._layout[name]]
        whole = torch.empty(sum(sizes), *self._layout[name][0].shape[1:], dtype=dtype, device=device)
        for part, rows in zip(self._layout[name], whole.split(sizes), strict=True):
            rows.copy_(_read(self._tensors, part, self._origin))
        return whole

    def fill(self, device: torch.device, dtype_of: Callable[[str], torch.dtype | None]) -> N:
        """A parameter with no dtype is left unread."""
        state = {name: self.read(name, device, dtype) for name in self._layout if (dtype := dtype_of(name))}
        self.network.load_state_dict(state, strict=False, assign=True)
        return self.network.requires_grad_(False).eval()


def _refuse_extra_layers(tensors: Mapping[str, Tensor], wanted: set[str], origin: str) -> None:
    """Files may hold tensors that we don't use, but more layers than the settings say would speak garbage."""

    def kind(name: str) -> str:
        return ".".join("#" if piece.isdigit() else piece for piece in name.split("."))

    kinds = {kind(name) for name in wanted}
    for name in tensors:
        if name not in wanted and kind(name) in kinds:
            raise CheckpointError(f"{origin} doesn't match the model's settings, which have no place for {name}.")
