"""A cell forwards; the group alone filters and gates; the relay picks and retries. The engines are stand-ins."""

import asyncio
import inspect
import pickle
from types import SimpleNamespace

import pytest

from cosyserve import InvalidRequestError, OverloadedError
from cosyserve.cluster.actor import RemoteRequest
from cosyserve.cluster.cell import Cell
from cosyserve.cluster.group import CellResult, Group
from cosyserve.cluster.relay import ReplayableText, choose, relay


class Handle:
    """Answers any call with its name and arguments, once `barrier` lets it."""

    def __init__(self, barrier=None, error=None):
        self.calls, self._barrier, self._error = [], barrier, error

    def __getattr__(self, method):
        async def remote(**arguments):
            self.calls.append((method, arguments))
            if self._barrier:
                await asyncio.wait_for(self._barrier.wait(), 30)
            if self._error:
                raise self._error
            return method, arguments

        return SimpleNamespace(remote=remote)


def cells(*engines):
    found = [Cell(index, None) for index in range(len(engines))]
    for cell, engine in zip(found, engines, strict=True):
        cell.primary_engine = engine
    return found


@pytest.mark.parametrize(
    ("method", "argument", "forwarded"),
    [
        ("offload", {"tags": None}, "release_memory_occupation"),
        ("onload", {"tags": ["weights"]}, "resume_memory_occupation"),
        ("check_weights", {"action": "snapshot", "skip": ["flow"]}, "check_weights"),
    ],
)
def test_allocated_cells_are_called_at_once_and_each_gives_a_result(method, argument, forwarded):
    barrier = asyncio.Barrier(2)
    group = Group(cells(Handle(barrier), None, Handle(barrier)), needs_offload=True)
    results = asyncio.run(getattr(group, method)(**argument))
    assert results == [CellResult(0, (forwarded, argument)), CellResult(2, (forwarded, argument))]
    for owner in (Cell, Group):
        parameters = inspect.signature(getattr(owner, method)).parameters.values()
        assert all(parameter.default is parameter.empty for parameter in parameters)


def test_a_group_that_needs_no_offload_still_checks_weights():
    engine = Handle()
    group = Group(cells(engine), needs_offload=False)
    assert asyncio.run(group.offload(None)) == asyncio.run(group.onload(None)) == engine.calls == []
    assert len(asyncio.run(group.check_weights("checksum", ()))) == 1
    assert asyncio.run(group.cells[0].offload(None))[0] == "release_memory_occupation", "the gate isn't the cell's"


def test_one_cells_error_hides_no_other_result():
    error = InvalidRequestError("no snapshot")
    results = asyncio.run(Group(cells(Handle(error=error), Handle()), True).check_weights("compare", ()))
    assert [(result.cell, result.error, bool(result.value)) for result in results] == [
        (0, error, False),
        (1, None, True),
    ]


@pytest.mark.parametrize(("loads", "chosen"), [((0, 0), 1), ((0, 1), 0), ((3, 4), 1), ((3, 5), 0), ((4, 3), 1)])
def test_the_least_loaded_cell_is_chosen_with_a_preference_for_the_voice(loads, chosen):
    pair = cells(Handle(), Handle())
    pair[0].load, pair[1].load = loads
    pair[1].voices.append("voice")
    assert choose(pair, "voice").index == chosen


def test_streamed_text_is_replayed_whole_after_an_interrupted_reading():
    async def replay():
        late = asyncio.Event()

        async def source():
            yield "a"
            await late.wait()
            yield "b"

        text = ReplayableText(source())
        first = text.play()
        assert await anext(first) == "a"
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(first), 0.01)
        late.set()
        return [fragment async for fragment in text.play()]

    assert asyncio.run(replay()) == ["a", "b"]


def test_when_every_cell_refuses_the_caller_is_told_the_soonest_time_to_try_again(monkeypatch):
    async def refusing(cell, *_):
        raise pickle.loads(pickle.dumps(OverloadedError("full", (9, 3, 7)[cell.index])))  # as Ray carries it
        yield

    async def ask():
        await anext(relay(Group(cells(Handle(), Handle(), Handle()), True), RemoteRequest("Hi.", "", None, {}), None))

    monkeypatch.setattr("cosyserve.cluster.relay.from_engine", refusing)
    with pytest.raises(OverloadedError) as refusal:
        asyncio.run(ask())
    assert refusal.value.retry_after == 3
