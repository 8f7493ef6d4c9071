"""Reading a `.pt` or safetensors file as plain tensors."""

import contextlib
import json
import logging
import operator
import pickle
import re
import struct
import sys
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import torch
from torch import Tensor

from cosyserve.assets import ASSETS
from cosyserve.blame import rule_out_library, rule_out_shortage
from cosyserve.errors import CheckpointError, ConfigurationError
from cosyserve.models.files import SAFETENSORS
from cosyserve.models.open_file import OpenFile

logger = logging.getLogger(__name__)

T = TypeVar("T")
Place = tuple[Tensor, int]  # a tensor on the meta device, and the byte at which its values start

_ZIP_HEADER = struct.Struct("<26xHH")  # it ends in the lengths of the two fields that follow it
_WRAPPERS = ("module", "state_dict", "model")  # keys under which trainers put the state dict; the first is DeepSpeed's
_PREFIXES = re.compile(r"^(?:(?:module|_orig_mod|generator)\.)+")  # of DDP, torch.compile and the vocoder's GAN
_FLOATS = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_MAX_HEADER = 100_000_000  # bytes, as the safetensors format has it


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

    def __init__(self, file: OpenFile, places: dict[str, Place]) -> None:
        self._file, self._places = file, places

    def __getitem__(self, name: str) -> Tensor:
        like, start = self._places[name]
        span = 1 + sum((size - 1) * step for size, step in zip(like.shape, like.stride(), strict=True))
        values = torch.empty(span if like.numel() else 0, dtype=like.dtype)
        self._file.read_into(values.view(torch.uint8).numpy().data, start)
        return values.as_strided(like.shape, like.stride())

    def __contains__(self, name: object) -> bool:
        return name in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)


def _raw_records(file: BinaryIO) -> set[tuple[int, int]]:
    """The start and size of each of the archive's records that this machine can take as it lies."""
    found = set()
    if file.read(1) == pickle.PROTO:  # torch's format before 1.6, which is no archive
        return set()
    with zipfile.ZipFile(file) as archive:
        records = sorted(archive.infolist(), key=lambda record: record.header_offset)
        numbers = [int(match[1]) for record in records if (match := re.search(r"/data/(\d+)$", record.filename))]
        if numbers != sorted(numbers):  # torch would take one for another of its size
            return set()
        for record in records:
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


def _has_plain_values(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested)


def _place(like: Tensor) -> Place:
    return like, int(like.untyped_storage()._checkpoint_offset + like.storage_offset() * like.itemsize)  # type: ignore


def _plainly_named(values: Mapping[Any, T]) -> dict[str, T]:
    return {_PREFIXES.sub("", str(name)): value for name, value in values.items()}


def _safetensors(opened: OpenFile) -> dict[str, Place]:
    """The library would map the file, which `OpenFile` must not."""
    size = int.from_bytes(opened.file.read(8), "little")
    if size > min(_MAX_HEADER, opened.stamp[0]):
        raise ValueError("it has no safetensors header")
    header = json.loads(opened.file.read(size))
    tied, places = header.pop("__metadata__", None) or {}, {}
    for name, entry in header.items():
        if dtype := _FLOATS.get(entry["dtype"]):
            like = torch.empty(entry["shape"], dtype=dtype, device="meta")
            start, end = map(operator.index, entry["data_offsets"])
            if not 0 <= start == end - like.nbytes or 8 + size + end > opened.stamp[0]:
                raise ValueError(f"{name:.200} isn't where its header says")
            places[name] = like, 8 + size + start
    # save_model keeps one of the tensors that share memory, and notes the others' names.
    return _plainly_named({name: places[kept] for name, kept in tied.items() if kept in places} | places)


def _state_dict(opened: OpenFile, device: str) -> dict[str, Tensor]:
    opened.file.seek(0)
    stored = load_plain(opened.path, opened.file, device)
    if not isinstance(stored, Mapping):
        raise CheckpointError(f"{opened.path} holds a {type(stored).__name__}, not a state dict.")
    stored = next((stored[key] for key in _WRAPPERS if isinstance(stored.get(key), Mapping)), stored)
    return _plainly_named({name: value for name, value in stored.items() if isinstance(value, Tensor)})


def read_tensors(path: Path) -> Mapping[str, Tensor]:
    """The tensors of a state dict. Nothing in the file is run."""
    opened = OpenFile(path)
    try:
        if path.suffix.lower() == SAFETENSORS:
            return FileTensors(opened, _safetensors(opened))
        if records := _raw_records(opened.file):  # or even on the meta device, torch would swap bytes, and crash
            with contextlib.suppress(RuntimeError):  # a quantised or nested tensor; damage fails again below
                on_meta = _state_dict(opened, "meta")
                if all(_lies_raw(tensor, records) for tensor in on_meta.values()):
                    return FileTensors(opened, {name: _place(like) for name, like in on_meta.items()})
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
    return {name: tensor for name, tensor in whole.items() if _has_plain_values(tensor)}
