"""What every HTTP route and WebSocket shares: the layers around them, admission, audio responses and errors."""
