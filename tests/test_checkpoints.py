"""Checkpoints of every released format must go on opening. Never write these files again."""

import importlib
import sys

import numpy as np
import pytest
from conftest import ROOT

import experiment

LAST_OUTPUT = {  # by FORMAT-SCRIPT-KIND, summed over two fixed observations
    "1-a3c-vector": -0.13899,
    "1-dqn-image": 0.806152,
    "1-dqn-vector": 11.8563,
    "1-pg_pong-image": 0.0955224,
    "1-policy_search-vector": 0.0567435,
}


@pytest.mark.parametrize("name", LAST_OUTPUT)
def test_released_checkpoints_give_the_same_output_and_resume(name, tmp_path, monkeypatch):
    path = ROOT / "tests" / "checkpoints" / f"{name}.npz"
    script = importlib.import_module(name.split("-")[1])
    env, net = experiment.load_agent(path, script.build)
    shape = env.observation_space.shape
    x = np.arange(np.prod(shape)).reshape(shape) % 2
    assert net.predict([x, -x])[:, -1].sum() == pytest.approx(LAST_OUTPUT[name], rel=1e-3)

    old = experiment.Checkpoint.load(path, f"{script.__name__}.py")
    flags = "--resume", path, "--out", tmp_path, "--steps", old.step + 5, "--episodes", 1
    monkeypatch.setattr(sys, "argv", ["script", *map(str, flags)])
    experiment.main(script.build, script.train, script.act, script.PRESETS)
    new = experiment.Checkpoint.load(tmp_path, old.script)
    assert old.step + 5 <= new.step < old.step + 70  # a3c.py finishes an update
    for newer in new.settings.keys() - old.settings.keys():  # no preset switches these on
        defaults = experiment.keywords(script.build) | experiment.keywords(script.train)
        assert new.settings[newer] == defaults[newer]
    assert np.array_equal(new.arrays["games"][: len(old.arrays["games"])], old.arrays["games"])
