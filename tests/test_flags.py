"""Every numeric flag of every script, at zero, negative, NaN and huge: it runs, or says why not."""

import importlib
import itertools
import os
import re
import warnings

import numpy as np
import pytest

from applied import driver, games

DEEP = "--steps 12 --minutes 0.001 --episodes 1 --hidden 2 --stop-at 99"
METHODS = "cem --population 2", "trpo --batch 4", "ppo --batch 4"
COMMANDS = {  # between them, they give every flag an effect
    "dqn": [
        f"{DEEP} --env Counter-v0 --prefill 2 --batch 2 --memory 9",
        f"{DEEP} --env Spot-v0 --size 8 --conv 2:4:4 --prefill 2 --batch 2 --memory 9",
    ],
    "a3c": [f"{DEEP} --env Counter-v0 --workers 1"],
    "pg_pong": [f"{DEEP} --env Rally-v0 --batch-steps 4"],
    "policy_search": [f"{DEEP} --env Counter-v0 --method {method}" for method in METHODS],
    "bandits": [f"{demo} --runs 2 --steps 12" for demo in ("optimism", "ucb", "gradient")],
    "mdp": ["robot", "sweeps", "constant"],
    "tabular": ["--episodes 2 --method expected-sarsa", "prediction --episodes 2"],
    "environments": ["CartPole --episodes 1"],
}


@pytest.mark.parametrize(
    ("name", "usual"), [(name, usual) for name in COMMANDS for usual in COMMANDS[name]]
)
def test_extreme_values(name, usual, command, no_figures, monkeypatch, capsys):
    def glance(env, *_, **__):
        return games.Sample(np.array([env.reset()[0]] * 2), 1.0, False)

    monkeypatch.setattr(games, "random_play", glance)
    monkeypatch.setattr(driver.Driver, "last_games", lambda *_: None)
    monkeypatch.setattr(os, "fsync", lambda file: None)
    script = importlib.import_module(name)
    with pytest.raises(SystemExit):
        command(script, "--help")
    flags = re.findall(r"\n  (--[\w-]+) (?:[NXM]\b|A,B|SEED|EPISODES)", capsys.readouterr().out)
    assert len(flags) >= 2 and command(script, usual)
    for flag, value in itertools.product(flags, ("0", "-1", "nan", "1e30")):
        try:
            with warnings.catch_warnings(action="error"):
                printed = command(script, f"{usual} {flag}={value}")
        except SystemExit as stop:
            assert re.fullmatch(r"error: .+", stop.code), (flag, value)
        else:
            assert value != "nan" and not re.search(r"\bnan\b", printed), (flag, value)


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "environments"])
def test_an_output_folder_that_cannot_be_made(name, command, no_figures, tmp_path):
    (tmp_path / "file").write_text("homework")
    with pytest.raises(SystemExit, match=r"^error: [^\n]*--out$"):
        command(importlib.import_module(name), f"{COMMANDS[name][0]} --out file/folder")
    assert (tmp_path / "file").read_text() == "homework"


@pytest.mark.parametrize(
    ("name", "flags", "remedy"),
    [
        ("dqn", "--env Pendulum", "a3c.py"),
        ("policy_search", "--env Pendulum", "a3c.py"),
        ("policy_search", "--env Spot-v0", "dqn.py"),
        ("pg_pong", "--env Breakout", "dqn.py"),
        ("a3c", "--no-motion", "anything but images"),
        ("a3c", "--pool 3", "without conv"),
        ("tabular", "--env CartPole-v1", "bins"),
        ("mdp", "gym --env CartPole-v1", "tabular.py"),
    ],
)
def test_the_wrong_kind_of_environment(name, flags, remedy, command):
    with pytest.raises(SystemExit, match=rf"^error: [^\n]*{remedy}"):
        command(importlib.import_module(name), flags)
