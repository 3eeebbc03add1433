"""Many runs, compared. In a sweep, each is the script itself, in a process of its own."""

import argparse
import contextlib
import csv
import difflib
import io
import itertools
import json
import math
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import environments
from applied.checks import within
from applied.processes import THREAD_VARIABLES
from applied.settings import Chapter, Settings
from experiment import files, flags, runs
from experiment.comparing import compare
from experiment.scores import ranking, with_error
from experiment.settings import choose, default_task, defaults
from experiment.terminal import Parser, flag
from nn import BadInput

CORES = os.process_cpu_count() or 1
FORMAT = 2
type Plan = list[Settings]  # per run: its setting (a label), seed, folder, flags and cores


def start(chapter: Chapter, parser: Parser, command: Any, given: Settings) -> None:
    """Plan a run for each seed and each combination of values, check their flags, and go."""
    fixed = without(sys.argv[1:], "--sweep", "--seeds", "--out")
    axes = dict(values(text, defaults(chapter), given) for text in command.sweep or ())
    if len(axes) < len(command.sweep or ()):
        raise BadInput("a setting is swept twice: list all its values in one --sweep")
    seeds = range(given.get("seed", 0), given.get("seed", 0) + (command.seeds or 1))
    count = len(seeds) * math.prod(map(len, axes.values()))
    within("the runs in a sweep", count, 1, 1000, int)
    plan: Plan = []
    for choice in itertools.product(*axes.values()):
        label, words = " ".join(text for text, _ in choice), fixed + [word for _, word in choice]
        cores = choose(chapter, flags.parse(parser, chapter, words)[1]).get("workers", 1)
        for seed in seeds:
            name, own = files.file_name(f"{label} seed={seed}".strip()), [*words, f"--seed={seed}"]
            plan.append(dict(setting=label, seed=seed, folder=name, flags=own, cores=cores))
    plan.sort(key=lambda run: run["seed"])  # so that a sweep that is cut short has every value
    stem = f"{chapter.path.stem}-{'-'.join(axes) or 'seeds'}-sweep"
    folder = files.claim_folder(command.out, stem)
    header = {"format": FORMAT, "script": chapter.path.name, "runs": plan}
    files.write_text(folder / "sweep.json", json.dumps(header, indent=2))
    sweep(chapter, folder, plan)


def split(words: list[str], *names: str) -> tuple[Settings, list[str]]:
    """The values of these flags, and all the other words."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in names:
        parser.add_argument(name, default=argparse.SUPPRESS)
    found, others = parser.parse_known_args(words)
    return vars(found), others


def without(words: list[str], *names: str) -> list[str]:
    return split(words, *names)[1]


def values(text: str, defaults: Settings, given: Settings) -> tuple[str, list[tuple[str, str]]]:
    """Read NAME=A,B,C: the setting's name, and a label and a flag for each value."""
    name, _, rest = text.partition("=")
    name, items = name.strip(" -").replace("-", "_").lower(), re.findall(r"[^\s,;]+", rest)
    if not items or len({files.file_name(item).lower() for item in items}) < len(items):
        raise BadInput(f"--sweep needs different values, as in lr=1e-3,1e-4, not {text!r}")
    if name == "seed":
        raise BadInput("seeds are not swept like settings: use --seeds N")
    if name not in defaults:
        near = difflib.get_close_matches(name, defaults, n=1)
        advice = f"did you mean {near[0]}?" if near else "see --help"
        raise BadInput(f"cannot sweep {name}: {advice}")
    if name in given:
        raise BadInput(f"{flag(name)} is both given and swept: leave the flag out")
    words = [f"{flag(name)}={item}" for item in items]
    if isinstance(defaults[name], bool):
        switches = {"true": flag(name), "false": flag(f"no_{name}")}
        if not {item.lower() for item in items} <= switches.keys():
            raise BadInput(f"{name} is on or off: use --sweep {name}=false,true")
        words = [switches[item.lower()] for item in items]
    return name, [(f"{name}={item}", word) for item, word in zip(items, words, strict=True)]


def resume(chapter: Chapter, parser: Parser, folder: Path) -> None:
    if without(sys.argv[1:], "--resume"):
        raise BadInput("a sweep goes on as planned: give --resume alone, or resume one of its runs")
    try:
        header = json.loads((folder / "sweep.json").read_bytes())
        version, script, plan = int(header["format"]), header["script"], header["runs"]
    except (ValueError, KeyError, TypeError) as error:
        raise BadInput(f"{folder}'s sweep.json is damaged: resume its runs one by one") from error
    if version > FORMAT:
        raise BadInput(f"{folder} has format {version}, and this code {FORMAT}: update the code")
    if script != chapter.path.name:
        raise BadInput(f"{folder} was written by {script}: open it with that script")
    for run in plan:
        gone = [word.split("=")[0] for word in parser.parse_known_args(run["flags"])[1]]
        run["flags"] = without(run["flags"], *{word for word in gone if word.startswith("--")})
        name = (default_task(chapter) | split(run["flags"], "--env")[0])["env"]
        if version == 1 and "-v" not in name and environments.is_atari_name(name):
            run["flags"].append("--sticky=0")
    sweep(chapter, folder, plan)


def sweep(chapter: Chapter, folder: Path, plan: Plan) -> None:
    """Do the runs that have no closing score yet, as many at once as the cores allow."""
    waiting = [
        run for run in plan if not runs.read_summary(folder / run["folder"]).get("eval_scores")
    ]
    running: dict[subprocess.Popen, Settings] = {}
    failures = []
    with files.locked(folder), contextlib.ExitStack() as finish:
        print(f"sweep        {len(waiting)} runs in {folder}; each has a .log of its progress")
        finish.callback(wind_up, chapter, folder, plan, waiting, running)
        finish.enter_context(runs.on_stop_signals(signal.default_int_handler))
        while waiting or running:
            wanted = sum(run["cores"] or CORES for run in [*running.values(), *waiting[:1]])
            if waiting and (not running or wanted <= CORES):
                running[launch(chapter, folder, waiting[0])] = waiting[0]
                del waiting[0]
            time.sleep(0.02)
            for process in [process for process in running if process.poll() is not None]:
                name = running.pop(process)["folder"]
                lines = (folder / f"{name}.log").read_text("utf-8", "replace").splitlines()
                last = lines[-1] if lines and process.returncode >= 0 else "it was killed"
                print(f"[{len(plan) - len(waiting) - len(running)}/{len(plan)}] {name}: {last}")
                if process.returncode:
                    failures.append(f"{name}: {last.removeprefix('error: ')}")
    if failures:
        raise BadInput(
            f"{len(failures)} of {len(plan)} runs failed, and the rest are kept; {failures[0]}"
        )


def launch(chapter: Chapter, folder: Path, run: Settings) -> subprocess.Popen:
    out = folder / run["folder"]
    words = [*run["flags"], f"--out={out}"]
    if (out / "checkpoint.npz").exists():  # which holds all the other flags
        own = split(words, "--minutes", "--episodes")[0]
        words = [*(f"--{name}={value}" for name, value in own.items()), f"--resume={out}"]
    threads = dict.fromkeys(THREAD_VARIABLES, "1")
    variables = {**os.environ, **threads, "PYTHONIOENCODING": "utf-8"}
    with (folder / f"{run['folder']}.log").open("ab") as log:
        command = [sys.executable, str(chapter.path), *words]
        return subprocess.Popen(command, stdout=log, stderr=log, env=variables)


def wind_up(chapter: Chapter, folder: Path, plan: Plan, waiting: Plan, running: Mapping) -> None:
    for process in running:
        if sys.platform == "win32":  # there it is a kill, so first let the run act on Ctrl-C
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
        process.terminate()  # elsewhere it saves first
    for process in running:
        process.wait()
    tabulate(folder, plan)
    if waiting or running:
        print(f"To go on: {runs.command_line(chapter, '--resume', folder)}")


def tabulate(folder: Path, plan: Plan) -> None:
    """Print a row per setting, and write results.csv, with a row per run, and sweep.png."""
    text, table = (
        io.StringIO(),
        [["setting", "score ± error", "steps", "seconds", "score of each seed"]],
    )
    results = csv.writer(text, lineterminator="\n")
    results.writerow(("setting", "seed", "score", "steps", "seconds"))
    folders: dict[str, list[Path]] = {}
    scores: dict[str, list[float]] = {}
    for label in dict.fromkeys(run["setting"] for run in plan):
        rows: list[Any] = []
        each = []
        for run in (run for run in plan if run["setting"] == label):
            summary = runs.read_summary(folder / run["folder"])
            row: list[Any] = ["", "", ""]
            if summary.get("eval_scores"):
                row = [np.mean(summary["eval_scores"]), summary["steps"], summary["seconds"]]
                rows.append(row[1:])
                scores.setdefault(label, []).append(row[0])
            if summary:  # a run that never began has no curve
                folders.setdefault(label or "all seeds", []).append(folder / run["folder"])
            results.writerow((label, run["seed"], *row))
            each.append(f"{row[0]:.5g}" if row[1] else "-")
        means = map(format, np.mean(rows, axis=0), (",.0f", ".1f"), strict=True) if rows else "--"
        score = with_error(scores[label]) if rows else "-"
        table.append([label or "all seeds", score, *means, " ".join(each)])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    with files.warning_only():
        files.write_text(folder / "results.csv", text.getvalue())
        compare(folders, folder / "sweep.png", folder.name)
    for name, *numbers, seeds in table:
        print(
            name.ljust(widths[0]),
            *map(str.rjust, numbers, widths[1:-1], strict=True),
            seeds,
            sep="  ",
        )
    if len(scores) > 1:
        print(ranking(scores))
    print(f"see {folder / 'sweep.png'}")
