"""Every numeric flag of every script, at zero, negative, NaN and huge: it runs, or says why not."""

import contextlib
import importlib
import re
import sys
import warnings

import gymnasium as gym
import pytest
from conftest import Counter, Rally
from matplotlib.figure import Figure

import experiment
import nn

gym.register("Counter-v0", Counter, disable_env_checker=True)
gym.register("Rally-v0", lambda game: Rally(), kwargs={"game": "pong"}, disable_env_checker=True)

DEEP = "--steps 12 --minutes 0.001 --episodes 1 --hidden 2 --stop-at 99"
COMMANDS = {  # between them, they give every flag an effect
    "dqn": [
        f"{DEEP} --env Counter-v0 --prefill 2 --batch 2 --memory 9",
        f"{DEEP} --env Spot-v0 --size 8 --conv 2:4:4 --prefill 2 --batch 2 --memory 9 --envs 1",
    ],
    "a3c": [f"{DEEP} --env Counter-v0 --workers 1"],
    "pg_pong": [f"{DEEP} --env Rally-v0 --batch-steps 4"],
    "policy_search": [f"{DEEP} --env Counter-v0 --method {method}" for method in ("cem", "trpo")],
    "bandits": [f"{demo} --runs 2 --steps 12" for demo in ("optimism", "ucb", "gradient")],
    "mdp": ["robot", "sweeps", "constant"],
    "tabular": ["--episodes 2 --method expected-sarsa", "prediction --episodes 2"],
    "environments": ["CartPole --episodes 1"],
}


def run(name, flags):
    script, sys.argv = importlib.import_module(name), [f"{name}.py", *flags]
    if hasattr(script, "PRESETS"):
        experiment.main(script.build, script.train, script.act, script.PRESETS)
    else:
        script.main()


@pytest.mark.parametrize(
    ("name", "command"), [(name, command) for name in COMMANDS for command in COMMANDS[name]]
)
def test_extreme_values(name, command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # these three only cost time
    monkeypatch.setattr(experiment.Run, "draw", lambda run: None)
    monkeypatch.setattr(nn, "random_play", lambda env, *_, play=nn.random_play: play(env, 9, 0))
    with contextlib.suppress(SystemExit):
        run(name, ["--help"])
    flags = re.findall(r"\n  (--[\w-]+) (?:[NXM]\b|A,B|SEED|EPISODES)", capsys.readouterr().out)
    run(name, command.split())
    assert len(flags) >= 2
    for flag in flags:
        for value in ("0", "-1", "nan", "1e30", "1000000000000"):
            capsys.readouterr()
            try:
                with warnings.catch_warnings(action="error"):
                    run(name, [*command.split(), f"{flag}={value}"])
            except SystemExit as stop:
                assert re.fullmatch(r"error: .+", stop.code), (flag, value)
            else:
                assert value != "nan" and not re.search(r"\bnan\b", capsys.readouterr().out), flag
