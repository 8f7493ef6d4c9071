"""TLS: the operator's certificate, and a connection that behaves as a plain one does."""

import asyncio
import contextlib
import socket
import ssl
from pathlib import Path
from typing import Any, NoReturn

from cosyserve.errors import ConfigurationError
from cosyserve.server.settings import ServerSettings

MAX_PEM_BYTES = 1 << 20
UNSENT_BYTES = 16 << 10  # more than the end of a handshake, which is unsent before there is a protocol to pause
MISMATCHES = ("KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED")  # OpenSSL's reasons


def tls_context(settings: ServerSettings) -> ssl.SSLContext | None:
    """None if no certificate is given. OpenSSL's own errors name neither the file nor what is wrong with it."""
    if (certificate := settings.ssl_certfile) is None:
        return None
    key = certificate if settings.ssl_keyfile is None else settings.ssl_keyfile

    def no_prompt() -> NoReturn:
        raise ConfigurationError(f"The key in {key} has a passphrase. `openssl pkey` makes a copy with none.")

    if b"CERTIFICATE-----" not in (found := _read("--ssl-certfile", certificate)):
        remedy = "Are the two files swapped?" if b"PRIVATE KEY-----" in found else "`openssl x509` converts DER."
        raise ConfigurationError(f"--ssl-certfile {certificate} holds no certificate in PEM form. {remedy}")
    if b"PRIVATE KEY-----" not in _read("--ssl-keyfile", key):
        if settings.ssl_keyfile is None:
            raise ConfigurationError(f"--ssl-certfile {certificate} holds no private key. Add --ssl-keyfile.")
        raise ConfigurationError(f"--ssl-keyfile {key} holds no private key in PEM form. `openssl pkey` converts DER.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(certificate, key, no_prompt)
    except OSError as error:
        if isinstance(error, ssl.SSLError) and error.reason in MISMATCHES:
            raise ConfigurationError(
                f"The key in {key} is not that of the first certificate in {certificate}."
            ) from None
        raise ConfigurationError(f"{certificate} or {key} is damaged, or too weak for OpenSSL: {error}") from error
    return context


def _read(flag: str, path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_PEM_BYTES)
    except OSError as error:
        raise ConfigurationError(f"Can't read {flag} {path}: {error.strerror}.") from error


class TlsTransport:
    """asyncio's, but it holds little unsent data, misses no hang-up, and closes without waiting for the client."""

    def __init__(self, transport: asyncio.Transport, connection: socket.socket) -> None:
        self._transport, self._connection = transport, connection
        # The plain transport below has a buffer already. Cleared would wait behind another 512 KiB: 11 s of audio.
        transport.set_write_buffer_limits(high=UNSENT_BYTES)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        """If the client leaves while reading is paused, asyncio tells nobody, and drops each write with a warning."""
        if not self._transport.is_closing() and not self._transport.is_reading():
            with contextlib.suppress(OSError):  # nothing has come
                if not self._connection.recv(1, socket.MSG_PEEK):
                    self._transport.abort()
        self._transport.write(data)

    def close(self) -> None:
        """asyncio would wait 30 s for the client's own goodbye, and then drop what is unsent.

        A connection that idles in a pool sends none, so it would keep its place and hold up the server's exit.
        """
        if not self._transport.is_closing():
            self._transport.close()
            with contextlib.suppress(OSError):  # the client has left
                self._connection.shutdown(socket.SHUT_RD)
