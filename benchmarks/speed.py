"""The speed table of docs/benchmarks.md: python benchmarks/speed.py [CASE ...]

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
import a3c  # noqa: E402
import dqn  # noqa: E402
import environments  # noqa: E402
import experiment  # noqa: E402
import pg_pong  # noqa: E402
import policy_search  # noqa: E402

PAPER = "--size 84 --conv 32:8:4,64:4:2,64:3:1 --hidden 512 --batch 32 --train-every 4 --envs 1"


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
    given = experiment.parse(script.build, script.train, flags.split())[1]
    settings = experiment.choose_settings(
        "", script.build, script.train, script.PRESETS, None, given
    )
    net = experiment.make_agent(settings, script.build, None)[1]
    make, moments = functools.partial(experiment.make_env, settings, script.build), []

    def log(step, score=None, **stats):
        moments.append((step, time.perf_counter()))

    script.train(make, net, log=log, **experiment.pick(settings, script.train))
    return moments[-1][0] / (moments[-1][1] - moments[0][1])


def training():
    """Steps a second of each deep script, on a small and a large case."""
    header("Script", "Task", "Command", "Import", "Stable-Baselines3", "Bare environment")
    for script, task, flags, peer in (
        (dqn, "CartPole", "--steps 1e4", "--method dqn --steps 4096"),
        (dqn, "Pong", "--steps 6000 --prefill 100", "--method dqn --steps 1000"),
        (a3c, "CartPole", "--steps 2e5", "--method a2c --steps 20480"),
        (a3c, "Pong", "--steps 3e4", "--method a2c --steps 4000"),
        (policy_search, "CartPole", "--steps 5e4 --method trpo", "--method trpo --steps 10240"),
        (policy_search, "Acrobot", "--steps 3e4 --method trpo", None),
        (pg_pong, "Pong", "--steps 20000", None),
    ):
        flags = f"--env {task} --stop-at none {flags}"
        ours = by_command(f"{script.__name__}.py", f"{flags} --episodes 1")[0]
        theirs = by_command("benchmarks/peer.py", f"--env {task} {peer}")[0] if peer else ""
        row(f"{script.__name__}.py", task, ours, by_import(script, flags), theirs, bare(task))


def options():
    """dqn.py on Pong with settings that were not tuned for speed."""
    header("dqn.py on Pong", "Steps a second", "Peak MB")
    for name, flags in (
        ("the preset", "--steps 4000"),
        ("`--quantiles 32`", "--steps 4000 --quantiles 32"),
        ("`--colour`", "--steps 3000 --colour"),
        ("the 2015 paper's network and updates", f"--steps 1000 {PAPER}"),
        ("`--memory 3e5`, ten times the preset's", "--steps 4000 --memory 3e5"),
    ):
        row(name, *by_command("dqn.py", f"--env Pong --prefill 100 --episodes 1 {flags}"))


def chores():
    """Start-up, evaluation, GIFs and saving."""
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
        for script in ("dqn", "pg_pong"):
            saved = experiment.Checkpoint.load(
                experiment.pretrained(script, "Pong"), f"{script}.py"
            )
            saved.path = Path(folder, "checkpoint.npz")
            saved.arrays["optimizer/0"] = saved.arrays["weights/0"]
            row(f"saving {script}.py's Pong checkpoint", 1000 * seconds(saved.save))


if __name__ == "__main__":
    choose(training, options, chores)
