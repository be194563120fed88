"""A strict stand-in for CuPy on the CPU, beneath the real array-api-compat. `--standin` uses it.

It takes its names and signatures from the CuPy that is installed, runs CUDA source on threads, and
keeps a ledger of its work. It is no GPU: it shows nothing of a card's rounding or speed.
"""
