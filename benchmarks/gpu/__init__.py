"""Benchmarks on a card. In quick mode NumPy stands in for CuPy, so that this code cannot rot."""
