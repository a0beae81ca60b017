"""Warm-up, sampling and the clocks."""
