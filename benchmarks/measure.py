"""What the benchmarks share: running a command under a stopwatch, and printing a table."""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RUNS = ROOT / "runs" / "benchmarks"


@dataclass
class Result:
    seconds: float  # from launch to exit
    processor_seconds: float  # of all its processes; on Windows, the same as seconds
    megabytes: float  # peak resident memory; NaN on Windows
    score: float  # from the closing line
    steps: int
    training_seconds: float
    games: int  # played in training
    folder: str  # its name in RUNS


def launch(script: str, *flags: object) -> Result:
    """Run a script that leaves a summary.json in --out, and ends with the closing line."""
    RUNS.mkdir(parents=True, exist_ok=True)
    name = re.sub(r"\W+", "-", " ".join(map(str, (Path(script).stem, *flags, ""))))
    folder = Path(tempfile.mkdtemp(prefix=name, dir=RUNS))
    command = [sys.executable, str(ROOT / script), *map(str, flags), "--out", str(folder)]
    started, before = time.perf_counter(), sum(os.times()[2:4])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as run:
        output, megabytes = run.stdout.read(), float("nan")
        if hasattr(os, "wait4"):
            unit = 1 if sys.platform == "darwin" else 1024
            megabytes = os.wait4(run.pid, 0)[2].ru_maxrss * unit / 1e6
    seconds = time.perf_counter() - started
    closing = re.search(r"mean score (\S+) over \d+ episodes\n$", output)
    if not closing:
        sys.exit(f"{' '.join(command)} failed:\n{output}")
    games = sum(len(path.read_text().splitlines()) - 1 for path in folder.glob("scores.csv"))
    summary = json.loads((folder / "summary.json").read_text())
    seconds -= summary.get("uncounted_seconds", 0)
    used = sum(os.times()[2:4]) - before or seconds
    score = statistics.fmean(summary.get("eval_scores") or [float(closing[1])])
    training = summary["steps"], summary["seconds"], games
    return Result(seconds, used, megabytes, score, *training, folder.name)


def kept(command: str) -> Result:
    """The result of a command, which is run only if it has not been before."""
    path = RUNS / (re.sub(r"\W+", "-", command) + ".json")
    if not path.exists():
        result = launch(*command.split())
        path.write_text(json.dumps(asdict(result)))
    return Result(**json.loads(path.read_text()))


def median(results: Sequence[Result], field: str) -> float:
    return statistics.median(getattr(result, field) for result in results)


def time_to(goal: float, results: Sequence[Result]) -> float:
    """The median time to a score. A run that misses the score counts as taking for ever."""
    return statistics.median(r.seconds if r.score >= goal else float("inf") for r in results)


def speed(results: Sequence[Result]) -> float:
    return statistics.median(result.steps / result.training_seconds for result in results)


def report(name: str, results: Sequence[Result]) -> None:
    print(
        f"{name}: median score {median(results, 'score'):g},"
        f" {median(results, 'steps'):,.0f} steps,"
        f" {median(results, 'seconds'):.1f} s, {speed(results):,.0f} steps/s;"
        f" at most {max(result.megabytes for result in results):.0f} MB"
    )
    for field, form in (("score", "g"), ("steps", "d"), ("games", "d"), ("seconds", ".1f")):
        print(f"    {field:8}", *(format(getattr(r, field), form) for r in results), flush=True)


def runs(command: str, seeds: int, first: int = 4000, quiet: bool = False) -> list[Result]:
    """Run a command on seeds from `first` up. Its settings must be tuned on lower ones only."""
    results = [launch(*command.split(), "--seed", first + i) for i in range(seeds)]
    if not quiet:
        report(command, results)
    return results


def choose(*cases: Callable[[], None]) -> None:
    """Run the cases named on the command line, or else all of them."""
    known = {case.__name__: case for case in cases}
    if not set(sys.argv[1:]) <= set(known):
        sys.exit("\n".join(f"{name:12} {case.__doc__}" for name, case in known.items()))
    for name in sys.argv[1:] or known:
        known[name]()
