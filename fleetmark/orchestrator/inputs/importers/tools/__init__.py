"""Reads the results of other benchmarks and diagnostics, one module for each tool."""
