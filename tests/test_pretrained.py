"""The shipped agents are found, and play as well as they should."""

import importlib
import re

import pytest
from conftest import ROOT

import dqn
from experiment import agents, settings

# For the first 600 steps of one game.
FLOORS = {"CartPole": 475, "Pendulum": -400, "Pong": 2, "Breakout": 12, "Boxing": 10, "Qbert": 700}
SHIPPED = sorted(path.stem for path in agents.PRETRAINED.glob("*.npz"))


@pytest.mark.parametrize("name", SHIPPED)
def test_each_plays_well_and_is_documented(name, command, monkeypatch):
    monkeypatch.setattr(agents, "random_scores", lambda env: [0.0])
    monkeypatch.setattr("environments.time_limit", lambda env: 600)
    script, task = name.split("-")
    printed = command(importlib.import_module(script), f"--env {task} --evaluate --episodes 1")
    assert float(re.search(r"mean score (\S+)", printed)[1]) >= FLOORS[task]
    assert f"({name}.png)" in (ROOT / "pretrained/README.md").read_text(encoding="utf-8")


def test_every_script_has_one_for_its_default_task_within_15_megabytes():
    assert {"dqn-CartPole", "a3c-CartPole", "policy_search-CartPole", "pg_pong-Pong"} < {*SHIPPED}
    assert sum(path.stat().st_size for path in agents.PRETRAINED.iterdir()) < 15e6


def test_another_protocol_finds_the_same_agent_and_another_task_is_named(command):
    assert agents.pretrained(settings.chapter_of(dqn), "Pong-v0").name == "dqn-Pong.npz"
    assert command(dqn, "--evaluate --env CartPole-v0 --episodes 1").endswith(
        "200.0 over 1 episodes\n"
    )
    with pytest.raises(SystemExit, match=r"no shipped agent for Taxi.*CartPole"):
        command(dqn, "--play --env Taxi")


def test_training_goes_on_from_one_only_into_a_new_folder(command, no_figures, tmp_path):
    source = (agents.PRETRAINED / "dqn-CartPole.npz").read_bytes()
    (tmp_path / "dqn-CartPole.npz").write_bytes(source)
    flags = "--resume dqn-CartPole.npz --steps 1e6 --minutes 0.001 --episodes 1"
    with pytest.raises(SystemExit, match="add --out"):
        command(dqn, flags)
    assert "mean score" in command(dqn, f"{flags} --out more")
    assert (tmp_path / "dqn-CartPole.npz").read_bytes() == source
