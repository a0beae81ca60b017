"""Compares two runs: what got slower, got faster or went missing."""
