import subprocess

from benchmarks.gpu import contenders, suite


def test_a_peer_that_hangs_or_dies_loses_no_result(tmp_path, monkeypatch):
    def call(command, timeout):
        started.append(name := command[3])
        if name in ("xpreg", contenders.PEAKS):
            return contenders.main(*command[3:])
        if name == contenders.LSTSQ:
            assert "| xpreg |" in (tmp_path / "gpu.md").read_text(encoding="utf-8")
            raise subprocess.TimeoutExpired(command, timeout)
        return -11 if name == "cuML" else 0

    started = []
    monkeypatch.setattr(subprocess, "call", call)
    assert suite.run(tmp_path, quick=True) == 0
    assert started[0] == "xpreg"
    report = (tmp_path / "gpu.md").read_text(encoding="utf-8")
    assert report.count("| xpreg |") == len(contenders.CONTENDERS["xpreg"][1])
    assert "cuML: exit status -11" in report
    assert "lstsq: stopped after" in report
