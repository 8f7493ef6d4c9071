"""Joins or starts a Ray cluster, and says what each replica takes of it."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray

from cosyserve.cluster.actor import EngineActor
from cosyserve.cluster.local import ray_home
from cosyserve.errors import ConfigurationError

CALLS_AT_ONCE = 100_000  # every open stream keeps a read waiting


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[dict[str, str]]:
    """With no address, to a new cluster of this machine alone. Gives the variables that a replica must be given."""
    with contextlib.ExitStack() as stack:
        try:
            if address is None:
                with ray_home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cosyserve-")))):
                    ray.init(
                        "local", include_dashboard=False, logging_level=logging.WARNING, object_store_memory=256 << 20
                    )
            else:
                ray.init(address, logging_level=logging.WARNING)
        except (ConnectionError, RuntimeError, ValueError) as error:
            what = f"reached at {address}" if address else "started"
            raise ConfigurationError(f"Ray can't be {what}: {error}") from error
        stack.callback(ray.shutdown)  # which ends the cells, and a cluster that was started here
        yield {} if address else {"HOME": str(Path.home())}


def spawner(replicas: int, device: str, gpus: float, variables: dict[str, str]) -> Callable[[], Any]:
    """A GPU replica takes `gpus` of the GPUs. CPU replicas divide the free cores, as evenly as the nodes allow."""
    if ":" in device:
        raise ConfigurationError(f"Ray gives each replica its device, so use --device {device.split(':')[0]}.")
    free = ray.available_resources()
    if device in ("cuda", "rocm") or (device == "auto" and ray.cluster_resources().get("GPU")):
        if free.get("GPU", 0) < replicas * gpus:
            raise ConfigurationError(
                f"{replicas} replicas need {replicas * gpus:g} GPUs, and Ray has {free.get('GPU', 0):g} free. "
                "Lower --replicas or --gpus-per-replica."
            )
        cores, share = 1, {"num_gpus": gpus, "num_cpus": 0}
    else:
        nodes = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        if not (spare := free.get("CPU", 0)):
            raise ConfigurationError("Ray has no free CPU for the replicas.")
        fitting = (n for n in range(int(spare / replicas), 0, -1) if sum(node // n for node in nodes) >= replicas)
        cores = next(fitting, 0)
        share = {"num_cpus": cores or int(100 / -(-replicas // spare)) / 100}
    defaults = {"OMP_NUM_THREADS": str(max(1, cores)), "THP_MEM_ALLOC_ENABLE": "1"}
    variables = variables | {name: os.environ.get(name, value) for name, value in defaults.items()}
    options = {
        "max_concurrency": CALLS_AT_ONCE,
        "scheduling_strategy": "SPREAD",
        "runtime_env": {"env_vars": variables},
    }
    actor: Any = ray.remote(EngineActor)
    return actor.options(**share, **options).remote
