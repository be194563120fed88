"""Run benchmarks, then write results.json, results.md and pictures."""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import report

ROOT = Path(__file__).parents[1]
TARGETS = ["map", "inputs", "closed_form", "descent", "features", "large_data"]
SUITES = {"all": [*TARGETS, "scaling", "gpu"], "targets": TARGETS, "study": ["scaling"]}
GPU_TEST_SECONDS, GPU_BENCHMARK_SECONDS = 280, 180


def pytest(*arguments, timeout=None, capture=False):
    # These two would hold OpenBLAS to slower kernels than the processor has.
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in pinned}
    paths = [str(ROOT / "src"), *filter(None, [environment.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(paths)
    command = [sys.executable, "-m", "pytest", "-q", *map(str, arguments)]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=environment, timeout=timeout, capture_output=capture, text=True
        )
    except subprocess.TimeoutExpired:
        return 1, f"Stopped after {timeout} seconds."
    return done.returncode, (done.stdout or "")[-20_000:]


def run(names, file, quick, timeout=None):
    file.unlink(missing_ok=True)
    files = [f"benchmarks/test_{name}.py" for name in names]
    options = ["--benchmark-quiet", f"--benchmark-json={file}", *["--quick"] * quick]
    status, _ = pytest(*files, *options, timeout=timeout)
    return status, json.loads((file.exists() and file.read_text()) or "{}")


def run_on_gpu(folder, quick):
    """The tests and the benchmarks, into one file."""
    workers = ["-n", min(8, os.cpu_count())] if importlib.util.find_spec("xdist") else []
    selection = ["tests", "-m", "gpu", "--tb=line", *["--require-gpu"] * (not quick), *workers]
    failed, output = pytest(*selection, timeout=GPU_TEST_SECONDS, capture=True)
    file = folder / "gpu.json"
    status, results = run(["gpu"], file, quick, GPU_BENCHMARK_SECONDS)
    summary = report.markdown(results, quick) if results.get("benchmarks") else "No benchmark ran."
    devices = subprocess.check_output(
        [sys.executable, "-m", "xpreg", "backends"], cwd=ROOT / "src", text=True
    )
    facts = {"devices": devices, "tests_passed": not failed, "tests": output, "report": summary}
    file.write_text(json.dumps(facts | results, indent=1))
    print(devices, output[-2000:], summary, f"Results are in {file}", sep="\n")
    return failed or status


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", default="all", choices=[*SUITES, "gpu"])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "benchmarks")
    arguments = parser.parse_args()
    folder = arguments.output.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.suite == "gpu":
        return run_on_gpu(folder, arguments.quick)
    from benchmarks import pictures

    status, results = run(SUITES[arguments.suite], folder / "results.json", arguments.quick)
    if results.get("benchmarks"):
        summary = report.markdown(results, arguments.quick)
        (folder / "results.md").write_text(summary, encoding="utf-8")
        pictures.draw(report.records(results), folder)
    print(f"Results are in {folder}")
    return status


sys.exit(main())
