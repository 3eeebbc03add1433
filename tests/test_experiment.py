"""The command line and the run folder, through dqn.py."""

import errno
import json
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, python
from PIL import Image

import a3c
import dqn
import experiment
import pg_pong
import policy_search

CLOSING = r"mean score -?\d+\.\d+ over \d+ episodes"
QUICK = "--steps 600 --prefill 100 --episodes 2"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run dqn.py's command line in this process, in an empty folder. Return the lines printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(flags):
        monkeypatch.setattr(sys, "argv", ["dqn.py", *flags.split()])
        experiment.main(dqn.build, dqn.train, dqn.act, dqn.PRESETS)
        return capsys.readouterr().out.splitlines()

    return run


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    result = python(ROOT / "dqn.py", *QUICK.split(), "--gamma", 0.9, "--out", "old", cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    return folder / "old", result.stdout.splitlines()


@pytest.fixture
def old(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "old")


def summary(folder):
    return json.loads(Path(folder, "summary.json").read_text())


def checkpoint(folder):
    return experiment.Checkpoint.load(Path(folder), "dqn.py")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_run_folder(finished):
    folder, lines = finished
    assert sorted(contents(folder)) == ["checkpoint.npz", "curve.png", "scores.csv", "summary.json"]
    facts = summary(folder)
    assert lines[-1] == f"mean score {np.mean(facts['eval_scores']):.1f} over 2 episodes"
    assert facts["steps"] == 600 and facts["settings"]["gamma"] == 0.9 and facts["seconds"] > 0
    assert facts["versions"]["numpy"] == np.__version__
    games = np.genfromtxt(folder / "scores.csv", delimiter=",", names=True)
    assert games.dtype.names == ("step", "seconds", "score")
    assert np.array_equal(games["score"].cumsum(), games["step"])  # CartPole pays 1 a step
    assert Image.open(folder / "curve.png").width > 500


def test_evaluating_repeats_the_closing_score_and_changes_nothing(run, old, finished):
    before = contents(old)
    assert run("--evaluate old --episodes 2")[-1] == finished[1][-1]
    assert run("--evaluate old/checkpoint.npz --episodes 2")[-1] == finished[1][-1]
    assert contents(old) == before


def test_resume_keeps_weights_optimizer_settings_and_curve(run, old):
    first, csv = checkpoint(old), (old / "scores.csv").read_text()
    run("--resume old --steps 650 --out fork --episodes 1")  # still refilling: no update yet
    for name in ("weights/0", "weights/1", "optimizer/0", "optimizer/1"):
        assert np.array_equal(checkpoint("fork").arrays[name], first.arrays[name])
    run("--resume old --steps 1e3 --batch 8 --episodes 1")
    assert summary(old)["settings"] == {**first.settings, "steps": 1000, "batch": 8}
    assert summary(old)["steps"] == 1000 and summary(old)["seconds"] > first.seconds
    assert (old / "scores.csv").read_text().startswith(csv)
    assert not np.array_equal(checkpoint(old).arrays["weights/0"], first.arrays["weights/0"])


def test_each_run_gets_a_folder_of_its_own_and_minutes_stop_it(run):
    run("--steps 1_000_000 --minutes 0.001 --stop-at none --episodes 1")
    run("--env cartpole --steps 10 --episodes 1 --optimizer SGD --hidden 8,8,8 --frames 2")
    assert 0 < summary("runs/dqn-CartPole-v1-1")["steps"] < 100_000
    assert summary("runs/dqn-CartPole-v1-2")["settings"]["hidden"] == [8, 8, 8]


@pytest.mark.parametrize(
    "flags",
    [
        "--env Blackjack",
        "--env Taxi",
        "--env conftest:Spot-v0 --quantiles 4",
        "--env Breakout --conv 4:5:3,4:2:2 --hidden 8 --frames 2 --colour --envs 1",
    ],
)
def test_every_kind_of_observation_trains_and_reloads(run, flags):
    closing = run(f"{flags} --steps 60 --prefill 20 --episodes 1 --out a")[-1]
    assert re.fullmatch(CLOSING, closing)
    assert run("--evaluate a --episodes 1")[-1] == closing


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env Brakeout", "did you mean Breakout"),
        ("--env Pendulum", "a3c.py"),
        ("--env Pong --memory 1e10", "lower memory"),
        ("--gamma 1.5", "gamma must be"),
        ("--gama 0.5", "did you mean --gamma"),
        ("--lr nan", "lr must be"),
        ("--steps 2.5", "whole number"),
        ("--steps 0", "steps must be"),
        ("--seed -1", "seed must be"),
        ("--minutes 0", "minutes must be"),
        ("--episodes 0", "episodes must be"),
        ("--hidden 64,0", "must be"),
        ("--conv 16,4,2", "such as 16:4:2"),
        ("--conv 16:4:2", "needs an image"),
        ("--pool 3", "--pool has no effect without --conv"),
        ("--tau 1 --epsilon 0.1", "--epsilon has no effect with --tau"),
        ("--env Taxi --stop-games 3", "without --stop-at"),
        ("--gif a.gif", "goes with --play"),
        ("--out old", "old is taken"),
        ("--out old/scores.csv", "is taken"),
        ("--out old/scores.csv/a", "choose another"),
        ("--resume old", "larger --steps"),
        ("--resume old --steps 900 --hidden 32", "checkpoint has --hidden 64,64"),
        ("--resume old --steps 900 --env CartPole-v0", "a run on CartPole-v1"),
        ("--resume old --steps 900 --gamma 2", "gamma must be"),
        ("--resume nowhere", "no checkpoint"),
        ("--evaluate old --env Acrobot", "does not fit Acrobot-v1"),
        ("--evaluate old --lr 0.1", "--lr is for training"),
        ("--evaluate old/curve.png", "not a checkpoint"),
        ("--play old --gif old/checkpoint.npz", "ending in .gif"),
    ],
)
def test_bad_input_gets_one_line_and_loses_nothing(run, old, flags, message):
    before = contents(old)
    with pytest.raises(SystemExit) as stop:
        run(flags)
    assert message in stop.value.code and "\n" not in stop.value.code
    assert contents(old) == before and [path.name for path in Path().iterdir()] == ["old"]


def test_an_atari_error_is_one_line_with_no_banner(tmp_path):
    result = python(ROOT / "dqn.py", "--env", "Pong", "--gamma", "2", cwd=tmp_path)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_cut_foreign_and_future_checkpoints(old, rng, monkeypatch):
    path, saved = old / "checkpoint.npz", checkpoint(old)
    data = path.read_bytes()
    with pytest.raises(ValueError, match=r"written by dqn\.py, not a3c\.py"):
        experiment.Checkpoint.load(old, "a3c.py")
    for length in [0, *rng.integers(len(data), size=20)]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut"):
            checkpoint(old)
    with monkeypatch.context() as future:
        future.setattr(experiment, "FORMAT", 99)
        saved.save()
    with pytest.raises(ValueError, match="format 99"):
        checkpoint(old)


def test_nan_stops_the_run_and_keeps_a_good_checkpoint(run):
    with pytest.raises(SystemExit, match=r"NaN.*keeps the last good checkpoint"):
        run(f"{QUICK} --optimizer sgd --lr 1e6 --out a")
    assert np.isfinite(checkpoint("a").arrays["weights/0"]).all()


def test_a_full_disk_leaves_the_old_checkpoint(run, old, monkeypatch):
    def full(file, **arrays):
        file.write(b"half of a checkpoint")
        raise OSError(errno.ENOSPC, "No space left on device")

    before = contents(old)
    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(SystemExit, match="No space left"):
        run("--resume old --steps 900")
    assert contents(old) == before
    for _ in range(2):  # the second try is not told that the folder is taken
        with pytest.raises(SystemExit, match="No space left"):
            run("--out new")


def endless(folder, save_every):
    code = f"import experiment, runpy; experiment.SAVE_EVERY = {save_every};"
    code += "runpy.run_module('dqn', run_name='__main__')"
    flags = "--steps", "1e8", "--stop-at", "none", "--out", folder
    command = [sys.executable, "-c", code, *flags]
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    while not (line := process.stdout.readline()).startswith("run folder"):
        assert line
    return process


@pytest.mark.skipif(sys.platform == "win32", reason="one process cannot send another Ctrl-C there")
def test_ctrl_c_saves_and_prints_the_command_that_resumes(tmp_path):
    process = endless(tmp_path / "my run", save_every=99)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    last = process.communicate(timeout=60)[0].splitlines()[-1]
    step = checkpoint(tmp_path / "my run").step
    assert process.returncode == 130 and step > 0
    assert f"step {step:,}" in last and last.endswith(f'--resume "{tmp_path / "my run"}"')


def test_a_killed_run_was_refreshed_and_resumes(run, tmp_path):
    process = endless(tmp_path / "a", save_every=0.2)
    while not (tmp_path / "a" / "curve.png").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.kill()
    process.communicate()
    step = checkpoint("a").step
    assert step > 0
    run(f"--resume a --steps {step + 10} --episodes 1")
    assert summary("a")["steps"] == step + 10


def test_playback_in_a_gif_and_in_a_window(run, old, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(experiment.display, "frame_rate", lambda env: 1000)
    closing = run("--play old --gif game.gif")[-1]
    with Image.open("game.gif") as gif:
        assert closing == f"mean score {gif.n_frames}.0 over 1 episodes"
    assert run("--play old")[-1] == closing


def test_no_screen_is_a_one_line_error(old):
    result = python(ROOT / "dqn.py", "--play", "old", cwd=old.parent, SDL_VIDEODRIVER="none")
    assert result.returncode == 1 and re.fullmatch(r"error: .*--gif FILE.*\n", result.stderr)


def test_help_explains_every_setting_on_any_console(tmp_path):
    text = python(ROOT / "dqn.py", "--help", cwd=tmp_path, PYTHONIOENCODING="ascii").stdout
    assert "python dqn.py" in text.splitlines()[2] and len(text.splitlines()) < 70
    for name in experiment.keywords(dqn.train) | experiment.keywords(dqn.build):
        assert re.search(rf"\n  {experiment.flag(name)}\b.*?\s\s+[a-zA-Z]", text), name


@pytest.mark.parametrize("script", [dqn, a3c, pg_pong, policy_search])
def test_presets_name_real_settings(script):
    functions = script.train, script.build, experiment.environments.make, experiment.common
    known = {name for function in functions for name in experiment.keywords(function)}
    assert all(set(preset) <= known for preset in script.PRESETS.values())
