"""Other products' APIs, one file each, translation only. A new one is a file here, named in `app.PROTOCOLS`.

Each has `routes(engine, settings)`, and `find_key(connection)` if its clients send a key in a way of their own.
An HTTP route that makes work is an `AdmittedRoute` that returns an `AudioResponse`. A socket runs a `Conversation`.
"""
