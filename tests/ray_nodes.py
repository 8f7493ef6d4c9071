"""A Ray cluster of two one-core nodes on loopback. Prints its address, and lasts until standard input closes."""

import os
import sys
import tempfile
from pathlib import Path

from cosyserve.cluster.local import ray_home, stay_on_loopback

if __name__ == "__main__":
    stay_on_loopback()
    from ray.cluster_utils import Cluster

    with tempfile.TemporaryDirectory() as home, ray_home(Path(home)):
        cluster = Cluster()
        try:
            for node in "ab":  # neither has the server's voices or caches
                os.environ.update(XDG_DATA_HOME=f"{home}/{node}/data", XDG_CACHE_HOME=f"{home}/{node}/cache")
                cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
            print("Ray is at", cluster.address, flush=True)
            sys.stdin.read()
        finally:
            cluster.shutdown()
