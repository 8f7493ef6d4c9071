"""Replicas with real actors and engines but no Ray, so that a test can reach into them."""

import asyncio
import contextlib
import threading
from types import SimpleNamespace
from unittest import mock

from cosyserve.cluster.actor import EngineActor
from cosyserve.cluster.replicas import Replicas


class Reference:
    """As Ray's: any event loop may await it, and giving up on it doesn't stop the call."""

    def __init__(self, future):
        self._future = future

    def __await__(self):
        return asyncio.shield(asyncio.wrap_future(self._future)).__await__()


class Handle:
    def __init__(self, actor, loop):
        self._actor, self._loop = actor, loop

    def __getattr__(self, method):
        async def call(*args, **kwargs):
            args = [await arg if isinstance(arg, Reference) else arg for arg in args]
            return await getattr(self._actor, method)(*args, **kwargs)

        return SimpleNamespace(
            remote=lambda *a, **k: Reference(asyncio.run_coroutine_threadsafe(call(*a, **k), self._loop))
        )


@contextlib.contextmanager
def one_replica(options):
    actor, loop = EngineActor(), asyncio.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever, daemon=True)).start()
    with (
        mock.patch("cosyserve.cluster.replicas.connected", contextlib.nullcontext),
        mock.patch("cosyserve.cluster.replicas.spawner", return_value=lambda: Handle(actor, loop)),
        mock.patch("cosyserve.cluster.actor.logging"),  # an actor sets up its process's log
    ):
        replicas = Replicas(options, 1, None, 1, True)
    try:
        yield replicas
    finally:
        replicas.close()
        actor._engine.close()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
