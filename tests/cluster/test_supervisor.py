"""A group's bad days, with stand-in engines."""

import asyncio
from types import SimpleNamespace

import pytest

from cosyserve import EngineUnavailableError, GenerationError
from cosyserve.cluster import supervisor as supervising
from cosyserve.cluster.actor import RemoteRequest
from cosyserve.cluster.cell import Cell
from cosyserve.cluster.group import Group
from cosyserve.cluster.relay import relay
from cosyserve.options import EngineOptions
from tests.support import wait_until

LAST = SimpleNamespace(finish_reason="stop")


class Actor:
    """Answers each call from `answers`: None by default, and never where that is `...`."""

    def __init__(self, **answers):
        self.answers = {"pid": 1, "stats": "sound", "check_weights": {"checksum": "a"}, "read": LAST} | answers

    def __getattr__(self, method):
        def remote(*_, **__):
            answer = asyncio.get_running_loop().create_future()
            if self.answers.get(method) is not ...:
                answer.set_result(self.answers.get(method))
            return answer

        return SimpleNamespace(remote=remote)


@pytest.fixture
def supervised(monkeypatch):
    """A supervisor of cells that each spawn the given actors in turn."""
    monkeypatch.setattr("ray.kill", lambda _: None)
    monkeypatch.setattr(supervising, "PROBE_SECONDS", 0.01)
    supervisors = []

    def start(*lives):
        cells = [Cell(index, iter(actors).__next__) for index, actors in enumerate(lives)]
        supervisors.append(
            supervisor := supervising.Supervisor(Group(cells, True), EngineOptions(), lambda *_: asyncio.sleep(0))
        )
        supervisor.run(supervisor.start())
        return supervisor

    yield start
    for supervisor in supervisors:
        supervisor.close()


def test_with_no_cell_and_no_place_for_one_a_release_counts_and_an_update_fails(supervised, monkeypatch):
    monkeypatch.setattr("cosyserve.cluster.cell.PLACE_SECONDS", 0.2)
    supervisor = supervised([first := Actor(), Actor(pid=...), Actor(pid=...)])
    first.answers["stats"] = None
    wait_until(lambda: not supervisor.group.allocated)
    with pytest.raises(EngineUnavailableError):
        supervisor.run(supervisor.update("unchecked"))
    assert supervisor.run(supervisor.release(None)) == {"cells": []}
    assert "released" in supervisor.refusal


@pytest.mark.parametrize("released", [False, True])
def test_an_update_brings_back_a_group_whose_last_cell_died_scrambled(supervised, released):
    supervisor = supervised([first := Actor(), Actor()])
    supervisor.run(supervisor.check_weights("reset_tensors"))
    supervisor.run(supervisor.release(["kv_cache"] if released else []))
    first.answers["stats"] = None
    wait_until(lambda: not supervisor.group.allocated)
    assert supervisor.run(supervisor.update("new", "7")) == {"cells": [] if released else [{"cell": 0}]}
    supervisor.run(supervisor.resume(None))
    wait_until(lambda: supervisor.group.allocated)
    assert (supervisor.refusal, supervisor.recipe.options.model, supervisor.recipe.version) == ("", "new", "7")


@pytest.mark.parametrize("moment", ["once it is chosen", "once it is asked"])
def test_a_request_moves_from_a_cell_that_is_lost_as_it_is_handed_over(monkeypatch, moment):
    """The lost cell's calls never end."""
    monkeypatch.setattr("ray.kill", lambda _: None)
    monkeypatch.setattr("cosyserve.cluster.relay.LOOK_SECONDS", 0.01)
    bad, good = Cell(0, None), Cell(1, None)
    bad.primary_engine, good.primary_engine = Actor(read=...), Actor()

    def choose_and_lose(cells, _):
        if moment == "once it is chosen":
            bad.lose(bad.primary_engine, "it is gone.")
        asyncio.get_running_loop().call_later(0.02, bad.lose, bad.primary_engine, "it is gone.")
        return cells[0]

    async def hear():
        async with asyncio.timeout(30):
            return [c async for c in relay(Group([bad, good], True), RemoteRequest("Hi.", "", None, {}), None)]

    monkeypatch.setattr("cosyserve.cluster.relay.choose", choose_and_lose)
    assert asyncio.run(hear()) == [LAST]
    assert (bad.load, good.load) == (0, 0)


def test_a_replacement_with_other_weights_stays_out(supervised, caplog):
    supervisor = supervised([first := Actor(), Actor(check_weights={"checksum": "b"})], [Actor()])
    first.answers["stats"] = None
    wait_until(lambda: "no longer holds" in caplog.text)
    assert [cell.index for cell in supervisor.group.allocated] == [1]


@pytest.mark.parametrize(
    ("change", "argument"), [("update", "new"), ("release", None), ("resume", None), ("check_weights", "reset_tensors")]
)
def test_stats_are_fresh_as_soon_as_a_change_has_answered(supervised, monkeypatch, change, argument):
    monkeypatch.setattr(supervising, "PROBE_SECONDS", 3600)
    supervisor = supervised([actor := Actor()])
    (cell,) = supervisor.group.cells
    actor.answers["stats"] = "in its midst"
    supervisor.run(cell.probe())
    actor.answers["stats"] = "after it"
    supervisor.run(getattr(supervisor, change)(argument))
    assert cell.stats == "after it"


@pytest.mark.parametrize("lost", [False, True])
def test_a_late_answer_brings_no_old_stats_back(monkeypatch, lost):
    monkeypatch.setattr("ray.kill", lambda _: None)

    async def overtake():
        cell, slow = Cell(0, None), asyncio.get_running_loop().create_future()
        cell.primary_engine = actor = Actor()
        actor.stats = SimpleNamespace(remote=lambda: (delattr(actor, "stats"), slow)[1])
        first = asyncio.create_task(cell.probe())
        while "stats" in vars(actor):
            await asyncio.sleep(0)
        if lost:
            cell.lose(actor, "it is gone.")
        else:
            await cell.probe()
        slow.set_result("old")
        await first
        return cell.stats

    assert asyncio.run(overtake()) == (None if lost else "sound")


def test_a_frozen_cell_keeps_no_other_cells_stats_old(supervised, monkeypatch):
    monkeypatch.setattr("cosyserve.cluster.cell.ANSWER_SECONDS", 3600)
    supervisor = supervised([frozen := Actor()], [other := Actor()])
    frozen.answers["stats"] = ...
    for news in ("one", "two"):
        other.answers["stats"] = news
        wait_until(lambda news=news: supervisor.group.cells[1].stats == news)


@pytest.mark.parametrize(
    "answers", [{"read": GenerationError("stuck"), "stats": None}, {"read": EngineUnavailableError()}]
)
def test_every_request_of_a_stuck_or_paused_cell_moves(monkeypatch, answers):
    monkeypatch.setattr("ray.kill", lambda _: None)
    bad, good = Cell(0, None), Cell(1, None)
    bad.primary_engine, good.primary_engine, good.load = Actor(**answers), Actor(), 9

    async def hear():
        return [chunk async for chunk in relay(Group([bad, good], True), RemoteRequest("Hi.", "", None, {}), None)]

    async def three():
        return await asyncio.gather(hear(), hear(), hear())

    assert asyncio.run(three()) == [[LAST]] * 3
