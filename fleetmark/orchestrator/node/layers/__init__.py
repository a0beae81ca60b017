"""The per-layer profile of a torch module."""
