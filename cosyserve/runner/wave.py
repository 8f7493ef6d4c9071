"""Token-to-wave: a flow chunk and then a vocoder chunk for a batch, with the mel staying on the device."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from cosyserve.models.config import CHUNK_FRAMES
from cosyserve.runner.backends.choose import Choice
from cosyserve.runner.flow import FlowRow, FlowRunner
from cosyserve.runner.graphs import round_up
from cosyserve.runner.lane import Lane, Pending
from cosyserve.runner.platforms import Platform
from cosyserve.runner.vocoder import VocoderRow, VocoderRunner, VocoderState


@dataclass(frozen=True)
class WaveState:
    vocoder: VocoderState | None = None
    whole_mel: Tensor | None = None  # under full attention, solved at the first chunk


@dataclass(frozen=True)
class WaveRow:
    flow: FlowRow  # with no pages under full attention; a batch is all of one kind
    state: WaveState
    emits: bool
    last: bool


@dataclass(frozen=True)
class PendingWave:
    states: list[WaveState]  # for each row's next chunk
    _pending: Pending
    _spans: list[slice | None]

    def ready(self) -> bool:
        return self._pending.ready()

    def result(self) -> list[NDArray[np.float32] | None]:
        """Each row's new samples, which may be none, or None where they aren't finite."""
        rows, silence = self._pending.result(), np.zeros(0, np.float32)
        return [
            silence if span is None else row[span].copy() if np.isfinite(row[0]) else None
            for row, span in zip(rows, self._spans, strict=False)
        ]


class WaveRunner:
    def __init__(
        self, flow: FlowRunner, vocoder: VocoderRunner, platform: Platform, backends: Sequence[Choice] = ()
    ) -> None:
        self.backends = {choice.network: choice for choice in backends}  # what each network got, and why
        self.flow, self.vocoder, self._platform = flow, vocoder, platform
        self._lane = Lane(platform)

    def submit(self, rows: Sequence[WaveRow]) -> PendingWave:
        with self._lane.active():
            states = [row.state for row in rows]
            if rows[0].flow.pages:
                mel = self.flow.run([row.flow for row in rows])[0]
            else:
                states = self._solve_whole(rows)
                mel = self._next_frames(rows, states)
            voiced = [self._vocoder_row(row) for row in rows]
            spans = [part.samples if part.frames else None for part in voiced]
            if not any(spans):
                return PendingWave(states, Pending(mel[:, 0]), spans)
            result = self.vocoder.run(voiced, mel)
            states = [replace(state, vocoder=new) for state, new in zip(states, result.states, strict=True)]
            return PendingWave(states, Pending(result.samples[: len(rows)]), spans)

    def warm_up(self) -> None:
        """Captures graphs for every bucket, on made-up streams."""
        with self._lane.active():
            for height in reversed(self.flow.buckets):
                mel = self.flow.run(self.flow.examples(height))[0]
                self.vocoder.run([VocoderRow(self.vocoder.start, 0, CHUNK_FRAMES, False)] * height, mel)
            self._platform.wait()

    def _vocoder_row(self, row: WaveRow) -> VocoderRow:
        skip = min(row.flow.frames, max(0, len(row.flow.prompt.mel) - row.flow.chunk * CHUNK_FRAMES))
        frames = row.flow.frames - skip if row.emits else 0
        return VocoderRow(row.state.vocoder or self.vocoder.start, skip, frames, row.last)

    def _solve_whole(self, rows: Sequence[WaveRow]) -> list[WaveState]:
        new = [replace(row.flow, chunk=0) for row in rows if row.state.whole_mel is None]
        mels = iter(self.flow.run_whole(new) if new else ())
        return [WaveState(whole_mel=next(mels)) if row.state.whole_mel is None else row.state for row in rows]

    def _next_frames(self, rows: Sequence[WaveRow], states: Sequence[WaveState]) -> Tensor:
        chunks = []
        for row, state in zip(rows, states, strict=True):
            assert state.whole_mel is not None
            chunk = state.whole_mel[row.flow.chunk * CHUNK_FRAMES :][:CHUNK_FRAMES]
            chunks.append(functional.pad(chunk, (0, 0, 0, CHUNK_FRAMES - len(chunk))))
        height = round_up(len(rows), self.flow.buckets) if self._platform.static else len(rows)
        return functional.pad(torch.stack(chunks), (0, 0, 0, 0, 0, height - len(rows)))
