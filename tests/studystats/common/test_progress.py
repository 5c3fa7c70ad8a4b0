from types import SimpleNamespace

from studystats.common import progress


def test_the_logged_time_estimate_excludes_the_first_interval(monkeypatch, capsys):
    clock = iter([0, 30, 40, 50, 70, 200])
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=clock.__next__))
    with progress.TerminalProgress().track_task("Training", 100) as advance:
        for amount in (1, 10, 10, 20, 59):
            advance(amount)
    assert capsys.readouterr().err.splitlines() == [
        "Training",
        "Training: 1%",
        "Training: 21%, 79 s left",
        "Training: 41%, 59 s left",
    ]
