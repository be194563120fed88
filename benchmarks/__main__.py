"""Run benchmarks, then write results.json, results.md and pictures."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks import report

ROOT = Path(__file__).parents[1]
TARGETS = ["map", "inputs", "closed_form", "descent", "features", "large_data", "sources"]
TARGETS += ["penalties", "formulas"]
SUITES = {
    "all": [*TARGETS, "scaling"],
    "targets": TARGETS,
    "study": ["scaling"],
    "sources": ["sources"],
    "penalties": ["penalties"],
    "formulas": ["formulas"],
}


def process_settings():
    # These two would hold OpenBLAS to slower kernels than the processor has.
    pinned = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
    environment = {name: value for name, value in os.environ.items() if name not in pinned}
    paths = [str(ROOT / "src"), *filter(None, [environment.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(paths), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return {"cwd": ROOT, "env": environment}


def run(names, file, quick):
    file.unlink(missing_ok=True)
    files = [f"benchmarks/test_{name}.py" for name in names]
    options = ["--benchmark-quiet", f"--benchmark-json={file}", *["--quick"] * quick]
    command = [sys.executable, "-m", "pytest", "-q", *files, *options]
    status = subprocess.call(command, **process_settings())
    return status, json.loads((file.exists() and file.read_text()) or "{}")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", default="all", choices=[*SUITES, "gpu"])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--output", type=Path, default=ROOT / "build" / "benchmarks")
    arguments = parser.parse_args()
    folder = arguments.output.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.suite == "gpu":
        from benchmarks.gpu import suite

        return suite.run(folder, arguments.quick, **process_settings())
    from benchmarks import pictures

    status, results = run(SUITES[arguments.suite], folder / "results.json", arguments.quick)
    if results.get("benchmarks"):
        summary = report.markdown(results, arguments.quick)
        (folder / "results.md").write_text(summary, encoding="utf-8")
        pictures.draw(report.records(results), folder)
    print(f"Results are in {folder}")
    return status


sys.exit(main())
