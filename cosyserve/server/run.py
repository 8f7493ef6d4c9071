"""uvicorn, set up for long streams to clients that can't be trusted to read them."""

import logging
import socket
import sys
from functools import partial

import uvicorn

from cosyserve.audio.encode import ENCODERS
from cosyserve.engine.interface import BaseEngine
from cosyserve.models.config import SAMPLE_RATE
from cosyserve.server.app import create_app
from cosyserve.server.connections import Port
from cosyserve.server.drain import DrainingServer
from cosyserve.server.limits import MAX_MESSAGE_BYTES
from cosyserve.server.protocols import wyoming
from cosyserve.server.settings import ServerSettings
from cosyserve.server.streams import StreamConnection

logger = logging.getLogger(__name__)

UNSENT_BYTES = 64 << 10
LINUX_OPTIONS = {"TCP_NOTSENT_LOWAT": 25, "TCP_USER_TIMEOUT": 18}  # conda-forge's Python doesn't name the first


def create_server(
    engine: BaseEngine, listener: socket.socket, settings: ServerSettings, wyoming_listener: socket.socket | None = None
) -> uvicorn.Server:
    """To be run with `[listener]`."""
    _tune(listener, settings.stall_timeout)
    for encoder in ENCODERS.values():  # loads the codecs, so that no request has to
        encoder(SAMPLE_RATE)
    config = uvicorn.Config(
        create_app(engine, settings),
        lifespan="off",
        log_config=None,
        log_level="warning",  # its lines for requests and WebSockets hold the query string
        access_log=False,
        ws_max_size=MAX_MESSAGE_BYTES,
        ws_per_message_deflate=False,  # audio hardly shrinks, and the event loop would pay
        ws_ping_timeout=None,  # a connection in LiveKit's pool answers no pings
    )
    server = DrainingServer(config, engine, settings)
    if wyoming_listener:
        _tune(wyoming_listener, settings.stall_timeout)
        handler = partial(wyoming.serve, engine, settings)
        protocol = partial(StreamConnection, handler, server.server_state, settings.header_timeout)
        server.other_ports.append(Port(wyoming_listener, protocol, wyoming.error_event))
    return server


def _tune(listener: socket.socket, stall_timeout: float) -> None:
    """Connections inherit these options, on the systems that have them."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    options = {
        # Or the kernel takes megabytes: a slow reader would seem stalled, and Cleared would wait behind them.
        "TCP_NOTSENT_LOWAT": UNSENT_BYTES,
        # Closing waits for unsent data, so a client that never reads would keep its socket for ever.
        "TCP_USER_TIMEOUT": min(int(1000 * (stall_timeout + 60)), 2**31 - 1),
    }
    for name, value in options.items():
        try:
            option = LINUX_OPTIONS[name] if sys.platform == "linux" else getattr(socket, name)
            listener.setsockopt(socket.IPPROTO_TCP, option, value)
        except (AttributeError, OSError):
            logger.info("This system has no %s, so slow clients hold more of the kernel's memory.", name)
