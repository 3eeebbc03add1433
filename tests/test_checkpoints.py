"""Checkpoints of every released format must go on opening. Never write these files again."""

import functools
import importlib
import json
import shutil

import numpy as np
import pytest
from conftest import ROOT

import dqn
import environments
import experiment
import nn
from applied import games
from experiment.checkpoints import Checkpoint, upgrade_from_format_2

FOLDER = ROOT / "tests" / "checkpoints"
OUTPUTS = json.loads(
    (FOLDER / "outputs.json").read_bytes()
)  # by FORMAT-SCRIPT-TASK, from that code


def output_after_some_steps(path, script):
    env, net = experiment.load_agent(path, script.build)
    observation, first = env.reset(seed=1)[0], 2 if script.__name__ == "pg_pong" else 0
    for step in range(30):
        action = np.array([0.5], "f") if env.action_space.shape else first + step // 3 % 2
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break
    return env, net.predict(np.array([observation]))[0]


@pytest.mark.parametrize("name", OUTPUTS)
def test_released_runs_give_the_same_output_and_resume(
    name, command, no_figures, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "applied.games.Player.play", lambda *_: 0.0
    )  # whole games are slow, and tested elsewhere
    glance = functools.partial(games.random_play, seed=0, seconds=None, steps=20)  # and so is this
    monkeypatch.setattr(games, "random_play", lambda env, *_: glance(env))
    monkeypatch.setattr("applied.driver.Driver.last_games", lambda *_: None)
    script, old = importlib.import_module(name.split("-")[1]), Checkpoint.load(FOLDER / name)
    before, output = output_after_some_steps(FOLDER / name, script)
    assert output == pytest.approx(OUTPUTS[name], rel=1e-3, abs=1e-6)
    if environments.is_atari(before):
        assert ("no sticky" in environments.protocol(before)) == ("sticky" not in name)
        assert "epsilon" not in environments.protocol(before)

    (shutil.copy if name.endswith(".npz") else shutil.copytree)(FOLDER / name, tmp_path / name)
    folder = "new" if name.endswith(".npz") else name
    out = "--out new" if name.endswith(".npz") else ""
    printed = command(script, f"--resume {name} {out} --steps {old.step + 1} --episodes 1 --lr 0")
    assert ("still=" in printed) == ("still" in old.settings)
    new = Checkpoint.load(tmp_path / folder)
    assert new.format == 4 and new.step > old.step
    assert new.settings.items() >= {k: old.settings[k] for k in ("gamma", "hidden", "seed")}.items()
    assert np.array_equal(new.arrays["games"][: len(old.arrays["games"])], old.arrays["games"])
    after, output = output_after_some_steps(tmp_path / folder, script)
    assert environments.protocol(after) == environments.protocol(before)
    assert output == pytest.approx(OUTPUTS[name], rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("name", ["1-sweep", "2-sweep"])
def test_a_released_sweep_is_finished_without_the_flags_that_have_gone(name, command, tmp_path):
    shutil.copytree(FOLDER / name, tmp_path / "sweep")
    assert "[2/2] seed=1: mean score" in command(dqn, "--resume sweep")


def test_the_optimizers_old_sums_become_means():
    """Three gradients of 2, as format 2's Adam kept them."""
    count, other_count = 1 + 0.99 + 0.99**2, 1 + 0.9 + 0.9**2
    old = [np.array([x]) for x in (4 * count, count, 2 * other_count, other_count)]
    saved = Checkpoint(None, "dqn.py", 0, 0, {}, {f"optimizer/{i}": x for i, x in enumerate(old)})
    upgrade_from_format_2(saved)
    adam = nn.Adam(np.zeros(1))
    for _ in range(3):
        adam.step(np.array([2.0]))
    assert np.array(saved.group("optimizer")) == pytest.approx(np.array(adam.state))
