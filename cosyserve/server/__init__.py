"""HTTP and WebSocket in front of the Engine: translation only."""
