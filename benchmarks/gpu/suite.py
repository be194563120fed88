"""Run each contender in a process of its own, so that none can lose another's results."""

import json
import subprocess
import sys

from benchmarks.gpu.contenders import CONTENDERS, FROM_HOST, LSTSQ, PEAKS, SHAPES, TENTHS, append
from benchmarks.report import BARE, label, table, verdict

SECONDS_EACH = 60
#: The most time, over that of another contender.
_LIMITS = {
    **{(shape, BARE): limit for shape, limit in zip(SHAPES, (0.6, 1, 1), strict=True)},
    **{(shape, LSTSQ): 0.2 for shape in SHAPES + TENTHS},
}
_LEAST_SHARE_OF_LINK = 0.8


def run(folder, quick, **process):
    """Writes gpu.jsonl and gpu.md as it goes. It fails if xpreg does."""
    file, failed = folder / "gpu.jsonl", False
    file.write_text("")
    first, *others = CONTENDERS
    for name in (first, PEAKS, *others):
        command = [sys.executable, "-m", "benchmarks.gpu.contenders", name, file]
        try:
            status = subprocess.call(command + ["--quick"] * quick, timeout=SECONDS_EACH, **process)
            failure = status and f"exit status {status}"
        except subprocess.TimeoutExpired:
            failure = f"stopped after {SECONDS_EACH} seconds"
        if failure:
            append(file, contender=name, failure=failure)
            failed |= name.startswith("xpreg")
        records = [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]
        (folder / "gpu.md").write_text(summary := markdown(records, quick), encoding="utf-8")
    print(summary, f"Results are in {folder}", sep="\n")
    return int(failed)


def _targets(timed, peaks):
    for (shape, name), limit in _LIMITS.items():
        if (ours := timed.get((shape, "xpreg"))) and (theirs := timed.get((shape, name))):
            ratio = ours["seconds"] / theirs["seconds"]
            yield [label(shape), f"time of xpreg / {name}", *verdict(ratio, limit)]
    for shape in SHAPES:
        if (from_host := timed.get((shape, FROM_HOST))) and peaks:
            ratio = from_host["seconds"] * peaks["link"] / from_host["bytes"]
            what = f"time of {FROM_HOST} / the link's"
            yield [label(shape), what, *verdict(ratio, 1 / _LEAST_SHARE_OF_LINK)]


def _rate(amount, seconds, peak, unit):
    share = f" ({amount / seconds / peak:.0%})" if peak else ""
    return f"{amount / seconds / unit:,.1f}{share}"


def _figures(record, peaks):
    seconds, way = record["seconds"], "link" if record["contender"] == FROM_HOST else "memory"
    return [
        record["contender"],
        f"{1e3 * seconds:,.2f}",
        f"{1e3 * record['first_seconds']:,.0f}",
        f"{record['error']:.0e}",
        _rate(record["bytes"], seconds, peaks.get(way), 1e9),
        _rate(record["operations"], seconds, peaks.get("arithmetic"), 1e12),
    ]


def markdown(records, quick):
    peaks = next((record for record in records if "card" in record), {})
    timed = {(tuple(r["shape"]), r["contender"]): r for r in records if "seconds" in r}
    parts = ["**Quick mode: tiny sizes and no GPU, whatever the labels say.**\n"] * quick
    if peaks:
        parts.append(
            f"{peaks['card']}. Measured peaks: memory {peaks['memory'] / 1e9:,.0f} GB/s, float64 "
            f"{peaks['arithmetic'] / 1e12:,.1f} TFLOP/s, link {peaks['link'] / 1e9:,.1f} GB/s.\n"
        )
    header = ["work", "measure", "measured", "at most", ""]
    parts += ["## Targets\n", table(header, _targets(timed, peaks))]
    header = ["", "ms", "first run, ms", "error", "GB/s (of peak)", "TFLOP/s (of peak)"]
    for shape in dict.fromkeys(shape for shape, _ in timed):
        rows = (_figures(record, peaks) for (own, _), record in timed.items() if own == shape)
        parts += [f"## {label(shape)}\n", table(header, rows)]
    for record in filter(lambda record: "failure" in record, records):
        where = f" at {label(record['shape'])}" if "shape" in record else ""
        parts.append(f"- {record['contender']}{where}: {record['failure']}")
    return "\n".join(parts)
