"""Other products' APIs, one file each, translation only. A new one is a file here, named in `app.PROTOCOLS`.

Each has `routes(engine, settings)`, and `find_key(connection)` if its clients' handshake holds a key in another way
than as a bearer token. An HTTP route that makes work is an `AdmittedRoute` that returns an `AudioResponse`.
A WebSocket makes a `Conversation`, refuses the handshake if its `check` raises, accepts, and then calls its `run`.
One that speaks several texts at once, or changes options between them, keeps each in `Conversations`.
`sglang` stands apart: its routes are the admin ones, which have a key of their own.
So does `wyoming`, which is not HTTP: `run.py` gives it a port of its own.
"""
