"""The server in front of an engine.

`protocols/` translates other products' APIs, a file each, and `routes/` holds our own. `web/` is what both need
of HTTP. `access`, `limits`, `conversation`, `encoding` and `record` know no transport, so they also serve plain TCP.
"""
