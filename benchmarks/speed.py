"""Steps a second, and small jobs: python benchmarks/speed.py [CASE ...]

Each row times a fixed amount of work, with nothing else running (4 minutes in all).
"""

import contextlib
import functools
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import ROOT, choose, launch

sys.path.insert(0, str(ROOT))
import a3c
import dqn
import environments
import experiment.flags
import pg_pong
import policy_search
from experiment import terminal
from experiment.settings import chapter_of

PAPER = "--size 84 --conv 32:8:4,64:4:2,64:3:1 --hidden 512 --batch 32 --train-every 4"
PAPER += " --frames 4 --no-motion --pool 0 --no-normalise --no-dueling --shift 0"


def row(*cells):
    print(
        "|", " | ".join(f"{x:,.0f}" if isinstance(x, float) else x for x in cells), "|", flush=True
    )


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def seconds(work, *args, **keywords):
    started = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        work(*args, **keywords)
    return time.perf_counter() - started


def python(*args):
    command = [sys.executable, *map(str, args)]
    return seconds(subprocess.run, command, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)


@functools.cache
def bare(name):
    """Steps a second of Gymnasium's own environment under random play, on one core."""
    env = environments.original(name, **({"obs_type": "grayscale"} if name == "Pong" else {}))
    actions = np.random.default_rng(0).integers(2, size=4000 if name == "Pong" else 50_000).tolist()

    def play():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()

    env.reset(seed=0)
    return len(actions) / seconds(play)


def by_command(script, flags):
    result = launch(script, *flags.split())
    return result.steps / result.training_seconds, result.megabytes


def by_import(script, flags):
    chapter = chapter_of(script)
    parser = terminal.Parser(chapter.path)
    experiment.flags.add_flags(parser, chapter)
    given = experiment.flags.parse(parser, chapter, flags.split())[1]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        run = experiment.run(script, **given, episodes=1, out=folder)
    return run.step / run.seconds


def training():
    """Steps a second of each deep script, on a small and a large case."""
    header("Script", "Task", "Command", "Import", "Stable-Baselines3", "Bare environment")
    for script, task, flags, peer in (
        (dqn, "CartPole", "--steps 1e4", "--method dqn --steps 4096"),
        (dqn, "Pong", "--steps 6000 --prefill 100", "--method dqn --steps 1000"),
        (a3c, "CartPole", "--steps 2e5", "--method a2c --steps 20480"),
        (a3c, "Pong", "--steps 3e4", "--method a2c --steps 4000"),
        (policy_search, "CartPole", "--steps 5e4 --method trpo", "--method trpo --steps 10240"),
        (policy_search, "CartPole", "--steps 5e4 --method ppo", "--method ppo --steps 10240"),
        (pg_pong, "Pong", "--steps 20000", None),
    ):
        flags = f"--env {task} --stop-at none {flags}"
        ours = by_command(f"{script.__name__}.py", f"{flags} --episodes 1")[0]
        theirs = by_command("benchmarks/peer.py", f"--env {task} {peer}")[0] if peer else ""
        name = " ".join([f"{script.__name__}.py", *flags.partition("--method")[1:]]).strip()
        row(name, task, ours, by_import(script, flags), theirs, bare(task))


def options():
    """dqn.py's Atari preset, with settings that were not tuned for speed."""
    header("dqn.py on Breakout", "Steps a second", "Peak MB")
    for name, flags in (
        ("the preset", "--steps 4000"),
        ("`--quantiles 32`", "--steps 4000 --quantiles 32"),
        ("`--colour`", "--steps 3000 --colour"),
        ("the 2015 paper's network and updates", f"--steps 1000 {PAPER}"),
        ("`--memory 1e6`, five times the preset's", "--steps 4000 --memory 1e6"),
    ):
        row(name, *by_command("dqn.py", f"--env Breakout --prefill 100 --episodes 1 {flags}"))


def chores():
    """Start-up, evaluation, GIFs and lessons."""
    header("Job", "Milliseconds")
    row("`import stable_baselines3`", 1000 * python("-c", "import stable_baselines3"))
    for script in ("bandits", "mdp", "tabular", "dqn", "a3c"):
        row(f"`{script}.py --help`", 1000 * python(f"{script}.py", "--help"))
    with tempfile.TemporaryDirectory() as folder:
        for task in ("CartPole", "Pong"):
            flags = "dqn.py", "--env", task, "--episodes", 1
            row(f"`--evaluate`, one game of {task}", 1000 * python(*flags, "--evaluate"))
            gif = Path(folder, "game.gif")
            row(
                f"`--play --gif`, one game of {task}", 1000 * python(*flags, "--play", "--gif", gif)
            )
        for flag in "--lesson", "--exercise":
            row(f"`dqn.py {flag}`", 1000 * python("dqn.py", flag, Path(folder, flag[2:])))


if __name__ == "__main__":
    choose(training, options, chores)
