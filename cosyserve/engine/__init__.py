"""The engine. A request passes through admission, engine, worker and loop, and its audio returns through request."""
