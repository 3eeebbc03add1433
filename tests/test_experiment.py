"""The command line and the run folder, through dqn.py."""

import errno
import json
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, Counter, python
from PIL import Image

import a3c
import dqn
import environments
import experiment
import pg_pong
import policy_search
from experiment import checkpoints, playback, plots, scores, settings, terminal

CLOSING = r"mean score -?\d+\.\d+ over \d+ episodes"
QUICK = "--steps 600 --prefill 100 --episodes 2"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run dqn.py's command line in this process, in an empty folder. Return the lines printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(flags):
        monkeypatch.setattr(sys, "argv", ["dqn.py", *flags.split()])
        terminal.start(dqn.__name__, vars(dqn))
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
    return checkpoints.Checkpoint.load(Path(folder), "dqn.py")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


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
    run("--resume old --steps 610 --out fork --episodes 1")  # still refilling: no update yet
    for name in ("latest/0", "weights/1", "optimizer/0", "optimizer/1"):
        assert np.array_equal(checkpoint("fork").arrays[name], first.arrays[name])
    run("--resume old --steps 1e3 --batch 8 --episodes 1")
    assert summary(old)["settings"] == {**first.settings, "steps": 1000, "batch": 8}
    assert summary(old)["steps"] == 1000 and summary(old)["seconds"] > first.seconds
    assert (old / "scores.csv").read_text().startswith(csv)
    assert not np.array_equal(checkpoint(old).arrays["latest/0"], first.arrays["latest/0"])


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
        "--env Breakout --conv 4:5:3,4:2:2 --hidden 8 --size 32 --colour",
    ],
)
def test_every_kind_of_observation_trains_and_reloads(run, flags, no_figures, monkeypatch):
    monkeypatch.setattr("experiment.agents.random_scores", lambda env: [0.0])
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
        ("--pool 3", "--pool has no effect without conv"),
        ("--tau 1 --epsilon 0.1", "--epsilon has no effect with tau"),
        ("--env Taxi --stop-games 3", "without stop_at"),
        ("--double --target-every 0", "--double has no effect"),
        ("--no-motion", "anything but images"),
        ("--sticky 0.1", "Atari names only"),
        ("--life-ends-episode", "has no effect"),
        ("--gif a.gif", "goes with --play"),
        ("--out old", "old is taken"),
        ("--out old/scores.csv", "is taken"),
        ("--out old/scores.csv/a", "choose another"),
        ("--resume old", "raise --steps"),
        ("--resume old --steps 900 --hidden 32", "checkpoint has --hidden 64,64"),
        ("--resume old --steps 900 --env CartPole-v0", "a run on another task"),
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
    with pytest.raises(ValueError, match=r"written by dqn\.py"):
        checkpoints.Checkpoint.load(old, "a3c.py")
    for length in [0, *rng.integers(len(data), size=20)]:
        path.write_bytes(data[:length])
        with pytest.raises(ValueError, match="cut"):
            checkpoint(old)
    with monkeypatch.context() as future:
        future.setattr(saved, "format", 99)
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
    code = f"import experiment.runs, runpy; experiment.runs.SAVE_EVERY = {save_every};"
    code += "import signal; signal.signal(getattr(signal, 'SIGHUP', 15), signal.SIG_DFL);"  # nohup
    code += "runpy.run_module('dqn', run_name='__main__')"
    flags = "--steps", "1e8", "--stop-at", "none", "--out", folder
    command = [sys.executable, "-c", code, *flags]
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    while not (line := process.stdout.readline()).startswith("run folder"):
        assert line
    return process


@pytest.mark.skipif(sys.platform == "win32", reason="one process cannot send another Ctrl-C there")
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_ctrl_c_or_a_closed_terminal_saves_and_prints_the_command_that_resumes(name, tmp_path):
    process = endless(tmp_path / "my run", save_every=99)
    time.sleep(0.3)
    process.send_signal(getattr(signal, name))
    last = process.communicate(timeout=60)[0].splitlines()[-1]
    step = checkpoint(tmp_path / "my run").step
    assert process.returncode == 130 and step > 0
    assert f"step {step:,}" in last and last.endswith(f'--resume "{tmp_path / "my run"}"')


def test_a_closed_pipe_saves(tmp_path):
    command = [sys.executable, "dqn.py", "--steps=1e8", "--stop-at=none", f"--out={tmp_path}"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        while not run.stdout.readline().startswith(b"run folder"):
            assert run.poll() is None
        run.stdout.close()
        assert run.stderr.read() == b""
    assert checkpoint(tmp_path).step > 0


def test_ctrl_c_in_the_closing_games_says_how_to_score(run, monkeypatch, capsys):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("experiment.agents.closing_games", interrupted)
    with pytest.raises(SystemExit):
        run(f"{QUICK} --out a")
    printed = capsys.readouterr().out
    assert printed.endswith("saved. To score it: python dqn.py --evaluate a\n")
    assert "--resume" not in printed and checkpoint("a").step == 600


def test_a_killed_run_was_refreshed_and_resumes(run, tmp_path):
    process = endless(tmp_path / "a", save_every=0.2)
    while not (tmp_path / "a" / "curve.png").exists():
        assert process.poll() is None
        time.sleep(0.05)
    with pytest.raises(SystemExit, match="another run is using"):
        run("--resume a")
    process.kill()
    process.communicate()
    step = checkpoint("a").step
    assert step > 0
    run(f"--resume a --steps {step + 10} --episodes 1")
    assert summary("a")["steps"] == step + 10


def test_playback_in_a_gif_and_in_a_window(run, old, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(playback, "frame_rate", lambda env: 1000)
    closing = run("--play old --gif game.gif")[-1]
    with Image.open("game.gif") as gif:
        assert closing == f"mean score {gif.n_frames}.0 over 1 episodes"
    assert run("--play old")[-1] == closing


def test_no_screen_is_a_one_line_error(old):
    result = python(ROOT / "dqn.py", "--play", "old", cwd=old.parent, SDL_VIDEODRIVER="none")
    assert result.returncode == 1 and re.fullmatch(r"error: .*--gif FILE.*\n", result.stderr)


def test_help_explains_every_setting_on_any_console(tmp_path):
    text = python(ROOT / "dqn.py", "--help", cwd=tmp_path, PYTHONIOENCODING="ascii").stdout
    assert "python dqn.py" in text.splitlines()[2] and len(text.splitlines()) < 85
    for name in settings.defaults(settings.chapter_of(dqn)):
        assert re.search(rf"\n  {terminal.flag(name)}\b.*?\s\s+[a-zA-Z]", text), name


@pytest.mark.parametrize("script", [dqn, a3c, pg_pong, policy_search])
def test_presets_name_real_settings_and_only_those_that_differ_from_the_chapters(script):
    known = settings.defaults(settings.chapter_of(script))
    for row in script.PRESETS.values():
        assert all(
            settings.show(value) != settings.show(known[name]) for name, value in row.items()
        )


def test_run_is_the_command_as_a_call(finished, tmp_path, capsys):
    given = dict(steps=600, prefill=100, gamma=0.9, episodes=2)
    result = experiment.run(dqn, env="cartpole", **given, out=tmp_path)
    assert capsys.readouterr().out.splitlines()[-1] == finished[1][-1]
    assert np.array_equal(result.net.params, checkpoint(finished[0]).arrays["weights/0"])
    assert result.eval_scores == summary(result.folder)["eval_scores"] and sum(result.scores) <= 600
    with pytest.raises(ValueError, match="did you mean gamma"):
        experiment.run(dqn, gama=0.5)


def test_a_task_made_in_code_leaves_an_ordinary_run(run, no_figures):
    named = experiment.run(dqn, env=Counter, steps=20, out="named")
    chance, verdict = run("--evaluate named")[-3:-1]
    assert re.fullmatch(r"random play  scores 3.0 ± 0 over \d\d\d episodes", chance)
    assert "no better than random play" in verdict and "docs/recipes.md" in verdict
    nameless = experiment.run(a3c, env=lambda: Counter(), steps=20, workers=1)
    with pytest.raises(ValueError, match="made in code"):
        experiment.load_agent(nameless.folder, a3c.build)
    env, net = experiment.load_agent(nameless.folder, a3c.build, env=Counter)
    assert np.array_equal(net.params, nameless.net.params)
    assert experiment.record(env, net, a3c.act, "undrawn.gif") == [3] and named.folder == Path(
        "named"
    )
    experiment.compare({"dqn": named, "a3c": [nameless.folder]}, "both.png")
    assert Path("both.png").exists() and Image.open("undrawn.gif").n_frames == 3


def test_the_seed_fixes_a_task_that_uses_global_random_numbers(no_figures, tmp_path):
    class Careless(Counter):
        def step(self, action):
            self.reward = random.random() + np.random.rand()  # noqa: NPY002
            return super().step(action)

    first, second = (experiment.run(dqn, env=Careless, steps=20, out=tmp_path / x) for x in "ab")
    assert first.scores == second.scores and first.eval_scores == second.eval_scores


@pytest.mark.parametrize(
    ("score", "text"),
    [
        (497.26, "497.3"),
        (-21, "-21.0"),
        (0.5, "0.50"),
        (0.7402, "0.740"),
        (0.0012345, "0.00123"),
        (0, "0.00"),
    ],
)
def test_scores_show_three_digits(score, text):
    assert float(scores.score_text(score)) == float(text)
    assert scores.score_text(score).startswith(text.rstrip("0"))


def test_attention_falls_on_what_decides_the_choice():
    env = environments.make("Spot", frames=1)
    net = dqn.build(env, conv=[], hidden=[8])
    observation = env.reset(seed=1)[0]
    heat, spot = playback.attention(net, observation, 2), observation[..., 0]
    assert heat.shape == spot.shape and heat.flat[spot.argmax()] == 1 > 5 * heat.mean()


@pytest.mark.parametrize(
    ("sample", "text"),
    [
        ([1, 3], "2.0 ± 1.0"),
        ([400, 500], "450 ± 50"),
        ([-1, 0, 1] * 100, "0.00 ± 0.05"),
        ([7], "7.0"),
    ],
)
def test_a_sampled_score_shows_the_digits_that_are_known(sample, text):
    assert scores.with_error(sample) == text


def test_seeds_tell_settings_apart_no_more_often_than_chance_allows(rng):
    for n in 2, 3, 10:
        pairs = rng.normal(size=(1000, 2, n))
        claims = [scores.ranking({"a": a, "b": b}) for a, b in pairs]
        assert np.mean(["cannot tell" not in claim for claim in claims]) < 0.07
    assert scores.ranking({"a": [1, 2, 3], "b": [11, 12, 13]}).startswith("b is ahead")


def test_compare_takes_lists_beside_runs_and_the_suffix_sets_the_format(old, tmp_path, monkeypatch):
    figures, save = [], plots.save
    monkeypatch.setattr(plots, "save", lambda *x: figures.append(x[0]) or save(*x))
    groups = {"one": [1, 2, 3], "two": np.array([[1, 1.0], [3, 3]]), "run": old}
    experiment.compare(groups, tmp_path / "c.PDF")
    assert (tmp_path / "c.PDF").read_bytes().startswith(b"%PDF")
    axes = figures[0].axes[0]
    assert axes.get_xlabel() == "episodes" and {*axes.lines[1].get_ydata()} == {2}
    for bad, name in ({"a": []}, "c.png"), ({"a": [1, np.nan]}, "c.png"), (groups, "c.doc"):
        with pytest.raises(ValueError, match=r"a needs|\.pdf"):
            experiment.compare(bad, tmp_path / name)


def test_a_drive_without_locks_is_no_obstacle(run, monkeypatch, no_figures):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("msvcrt.locking" if sys.platform == "win32" else "fcntl.flock", no_locks)
    assert re.fullmatch(CLOSING, run(QUICK)[-1])
