"""Peak memory, sampled while a function runs."""

import ctypes
import gc
import sys
import threading
import time

import psutil


def _gauge(backend):
    """A function that gives the bytes in use, once all that is free has been given back."""
    gc.collect()
    if backend == "jax" and (device := sys.modules["jax"].devices()[0]).platform != "cpu":
        return lambda: device.memory_stats()["bytes_in_use"]
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
    process = psutil.Process()
    return lambda: process.memory_info().rss


def watch(function, backend="numpy"):
    """The result, the seconds, and the most bytes in use beyond those at the start."""
    used, done = _gauge(backend), threading.Event()
    readings = [used()]

    def sample():
        while not done.wait(0.002):
            readings.append(used())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        start = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start
    finally:
        done.set()
        sampler.join()
    return result, seconds, max(*readings, used()) - readings[0]
