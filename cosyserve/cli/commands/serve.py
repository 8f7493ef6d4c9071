"""Serve speech over HTTP and WebSocket."""

import argparse
import contextlib
import importlib.util
import ipaddress
import logging
import signal
import socket
from typing import TYPE_CHECKING

from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.cluster.local import stay_on_loopback
from cosyserve.errors import ConfigurationError
from cosyserve.flags import add_option_flags, option_values
from cosyserve.options import LOAD, EngineOptions
from cosyserve.server.settings import ServerSettings
from cosyserve.server.tls import tls_context

if TYPE_CHECKING:
    from cosyserve.cluster.replicas import Replicas
    from cosyserve.engine.engine import Engine

logger = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="%(default)s by default; 0 takes a free one")
    parser.add_argument(
        "--wyoming-port", type=int, metavar="PORT", help="also serve Home Assistant here, with no key and no TLS"
    )
    add_option_flags(parser, "access", ServerSettings)
    add_option_flags(parser, "load", EngineOptions, LOAD)
    parser.set_defaults(max_queue=64, step_timeout=180)
    add = parser.add_argument_group("replicas, on Ray").add_argument
    add("--replicas", metavar="N", type=int, default=1, help="engines, each in a process of its own")
    add("--ray-address", metavar="ADDRESS", help="a cluster to join (local: a new one on this machine)")
    add("--gpus-per-replica", metavar="SHARE", type=float, default=1, help="under 1, Ray can place more on each GPU")
    add("--no-offload", action="store_true", help="the devices aren't shared, so release and resume do nothing")
    add_engine_flags(parser)


def warn_if_exposed(address: str, settings: ServerSettings) -> None:
    if settings.api_key is None and not ipaddress.ip_address(address).is_loopback:
        logger.warning("Anyone who can reach %s can make speech and add or delete voices. Set --api-key.", address)
    if settings.open_admin and not ipaddress.ip_address(address).is_loopback:
        logger.warning("With --open-admin, anyone who can reach %s can stop the engine or change its weights.", address)


def warn_of_wyoming(address: str, settings: ServerSettings) -> None:
    if settings.api_key or not ipaddress.ip_address(address).is_loopback:
        logger.warning(
            "Anyone who can reach %s can make speech and list the voices on --wyoming-port. "
            "Wyoming has no keys and no TLS: --api-key and --ssl-certfile don't cover it.",
            address,
        )


def _bind(host: str, port: int, flag: str = "--port") -> socket.socket:
    """Before the model loads, so that a taken port is reported at once. Nothing is accepted until it is warm."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise ConfigurationError(f"Can't listen on {host}:{port} ({error}). Try another --host or {flag}.") from error
    return listener


def _start(args: argparse.Namespace) -> "Engine | Replicas":
    """Warm, and with no Ray unless it is asked for."""
    if args.replicas < 1 or not 0 < args.gpus_per_replica <= 1:
        raise ConfigurationError("--replicas must be 1 or more, and --gpus-per-replica above 0 and at most 1.")
    if args.replicas == 1 and args.ray_address is None:
        if args.no_offload:
            raise ConfigurationError("--no-offload is for a group of replicas. Add --replicas N or --ray-address.")
        from cosyserve.engine.engine import Engine

        engine = Engine(**engine_arguments(args))
        engine.warm_up()
        return engine
    if not importlib.util.find_spec("ray"):
        raise ConfigurationError("Replicas need Ray: pip install 'cosyserve[ray]'")
    address = None if args.ray_address == "local" else args.ray_address
    if address is None:
        stay_on_loopback()
    from cosyserve.cluster.replicas import Replicas

    settings = EngineOptions(**engine_arguments(args))
    return Replicas(settings, args.replicas, address, args.gpus_per_replica, not args.no_offload)


def run(args: argparse.Namespace) -> None:
    settings = ServerSettings(**option_values(ServerSettings, args))
    scheme = "https" if tls_context(settings) else "http"  # a bad file is reported before the model loads
    if args.port and args.port == args.wyoming_port:  # both would bind, and one fail only once it listens
        raise ConfigurationError("--wyoming-port must differ from --port.")
    with contextlib.ExitStack() as stack:
        listener, wyoming = stack.enter_context(_bind(args.host, args.port)), None
        warn_if_exposed(listener.getsockname()[0], settings)
        if args.wyoming_port is not None:
            wyoming = stack.enter_context(_bind(args.host, args.wyoming_port, "--wyoming-port"))
            warn_of_wyoming(wyoming.getsockname()[0], settings)
        engine = stack.enter_context(_start(args))
        from cosyserve.server.run import create_server

        server = create_server(engine, listener, settings, wyoming)
        signal.signal(signal.SIGTERM, server.handle_exit)  # uvicorn raises it again, and the engine must yet close
        host = f"[{args.host}]" if ":" in args.host else args.host
        if wyoming:
            wyoming.listen()
            logger.info("Wyoming is at tcp://%s:%d.", host, wyoming.getsockname()[1])
        listener.listen()
        url = f"{scheme}://{host}:{listener.getsockname()[1]}"
        logger.info("Ready at %s with the voices %s.", url, ", ".join(engine.voices))
        server.run([listener])
