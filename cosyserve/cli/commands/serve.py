"""Serve speech over HTTP."""

import argparse
import logging
import socket

from cosyserve.cli.options import add_engine_flags, engine_arguments
from cosyserve.errors import ConfigurationError

logger = logging.getLogger(__name__)


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (%(default)s)")
    parser.add_argument("--port", type=int, default=8000, help="%(default)s by default; 0 takes a free one")
    add_engine_flags(parser)


def _bind(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a taken port is reported at once. Nothing is accepted until it is warm."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise ConfigurationError(f"Can't listen on {host}:{port} ({error}). Try another --host or --port.") from error
    return listener


def run(args: argparse.Namespace) -> None:
    with _bind(args.host, args.port) as listener:
        import uvicorn

        from cosyserve.engine.engine import Engine
        from cosyserve.server.app import create_app

        with Engine(**engine_arguments(args)) as engine:
            engine.warm_up()
            app = create_app(engine)
            listener.listen()
            host = f"[{args.host}]" if ":" in args.host else args.host
            logger.info(
                "Ready at http://%s:%d with the voices %s.", host, listener.getsockname()[1], ", ".join(engine.voices)
            )
            uvicorn.Server(uvicorn.Config(app, timeout_graceful_shutdown=10)).run([listener])
