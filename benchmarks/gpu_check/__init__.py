"""Checks and measures cosyserve on a GPU. It runs from a checkout, and installs nothing."""
