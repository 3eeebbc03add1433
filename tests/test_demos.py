"""The command lines of bandits.py, mdp.py and tabular.py."""

import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import mdp
import tabular

ROOT = Path(__file__).resolve().parent.parent
TASK = """
import random
import gymnasium as gym
import numpy as np

class Coins(gym.Env):
    observation_space, action_space = gym.spaces.MultiDiscrete([2, 2]), gym.spaces.Discrete(3)

    def __init__(self, broken=False):
        self.broken = broken

    def reset(self, *, seed=None, options=None):
        self.locked = random.randrange(3)
        return np.random.randint(2, size=2), {"action_mask": np.arange(3) != self.locked}

    def step(self, action):
        if self.broken or action == self.locked:
            raise ValueError("my own slip")
        return np.zeros(2, int), 0.0006 * action, True, False, {}

gym.register("Coins-v0", Coins, disable_env_checker=True)
gym.register("BrokenCoins-v0", Coins, kwargs={"broken": True}, disable_env_checker=True)
"""
WALK = """
import gymnasium as gym
import mdp

gym.register("Walk-v0", lambda: mdp.Simulator(mdp.from_map("S..G")))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in this process, in an empty folder, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])

    def run(line, folder=ROOT):
        monkeypatch.setattr(sys, "argv", line.split())
        runpy.run_path(str(folder / line.split()[0]), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def undrawn(monkeypatch):
    """Skip the drawing, which is most of the time of a very short run."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("bandits.py --runs 5 --steps 20", "optimal        b = 2.0097"),
        ("bandits.py optimism --initial 5 --alpha 0.1 0.2 --runs 9", "initial=5.0, alpha=0.2"),
        ("mdp.py", "0.7402; no policy beats 0.7442"),
        ("mdp.py grid --gamma 0.5", "10.3226"),
        ("mdp.py sweeps", "43 sweeps"),
        ("mdp.py constant --constant 2", "44.42"),
        ("mdp.py robot --sweeps 2 --in-place", "0.8234"),
        ("mdp.py gym --no-slippery --gamma 0.9", "0.59049"),
        ("mdp.py gym --env taxi", "7.9300"),
        ("tabular.py --episodes 5 --method sarsa --alpha 0.1 0.5:0.1", "sarsa, alpha=(0.5, 0.1)"),
        ("tabular.py --episodes 5 --method q-learning --random", "random play scores 0.0139"),
        ("tabular.py --episodes 1 --method sarsa --no-slippery", "no better than random play"),
        ("tabular.py --episodes 5 --env Blackjack --method monte-carlo", "random play scores -0."),
        ("tabular.py --episodes 5 --env CartPole --bins 4", "random play scores 2"),
        ("tabular.py taxi --episodes 2 --mask --method expected-sarsa --target-policy 0", "7.9300"),
        ("tabular.py cliff --seeds 3", "greedy, -13.0 ± 0 over 3 seeds"),
        ("tabular.py grid --episodes 5", "optimum is 197.6"),
        ("tabular.py robot --episodes 50", "visits"),
        ("tabular.py prediction --episodes 50", "exactly 0.0124, 0.4336"),
        ("tabular.py bias", "10 trees: 1.5"),
    ],
)
def test_demos(run, undrawn, line, expected):
    assert expected in run(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bandits.py epsilon --epsilon 2", "epsilon must be"),
        ("bandits.py gradient --epsilon 0.1", "does not use --epsilon"),
        ("bandits.py usb", "invalid choice"),
        ("mdp.py grid --slip 0.1", "does not use --slip"),
        ("mdp.py map", "name the map"),
        ("mdp.py map nowhere", "cannot read"),
        ("mdp.py grid --gamma 2", "gamma must be"),
        ("mdp.py gym --env Taxi-v3", "Taxi-v4"),
        ("mdp.py gym --env Taxi --gif a.gif", "no grid"),
        ("mdp.py --gif a.png", "ending in .gif"),
        ("mdp.py --gif a.gif --watch", "leave out --watch"),
        ("tabular.py taxi --watch", "no grid"),
        ("tabular.py taxi --lam 0.5", "does not use --lam"),
        ("tabular.py --target-policy 0", "no effect"),
        ("tabular.py --random --tau 2", "only one"),
        ("tabular.py --env CartPole", "--bins"),
        ("tabular.py --bins 5", "bins are for a Box"),
        ("tabular.py --episodes 0", "episodes must"),
    ],
)
def test_bad_flags_get_one_line(run, line, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        run(line)


def test_a_map_is_drawn_and_other_flags_keep_the_first_figure(run):
    Path("my.csv").write_text(".,.,.,+1\n.,#,.,-1\nS,.,.,.", encoding="utf-8-sig")
    lines = run("mdp.py map my.csv --slip 0.2 --step-reward -0.04 --gamma 1").splitlines()
    assert [" ".join(line.split()) for line in lines[2:5]] == [
        "0.812 0.868 0.918 1.000 | > > > +1",
        "0.762 # 0.660 -1.000 | ^ # ^ -1",
        "0.705 0.655 0.611 0.388 | S^ < < <",
    ]
    first = Path("figures/mdp-map.png").read_bytes()
    assert "mdp-map-2.png" in run("mdp.py map my.csv") == run("mdp.py map my.csv")
    assert Path("figures/mdp-map.png").read_bytes() == first


def test_a_students_task_with_global_randomness_masks_and_tiny_scores(run, undrawn):
    Path("coins.py").write_text(TASK)
    line = "tabular.py --env coins:Coins-v0 --episodes 300 --method sarsa --seed "
    first, again, other = (run(line + seed) for seed in "112")
    assert first == again != other
    assert float(first.split("greedy, ")[1].split()[0]) == pytest.approx(0.001, rel=0.06)
    with pytest.raises(ValueError, match="my own slip"):
        run("tabular.py --env coins:BrokenCoins-v0")


def test_an_agent_that_only_arrives_sooner_is_not_called_a_failure(run, undrawn):
    Path("walks.py").write_text(WALK)
    printed = run("tabular.py --env walks:Walk-v0 --method q-learning --episodes 50")
    assert "random play scores 1.0 ± 0" in printed and "its rewards come sooner" in printed


def test_a_task_that_is_costly_to_score_is_scored_less_often(run, undrawn, monkeypatch):
    sweeps, real = [], mdp.evaluation_sweeps
    monkeypatch.setattr(mdp, "evaluation_sweeps", lambda *x, **y: sweeps.append(1) or real(*x, **y))
    counts = []
    for walls in (0, 1700):
        Path("my.txt").write_text("SG" + "#" * walls)
        assert "exactly 1.0000" in run("tabular.py map my.txt --episodes 100")
        counts.append(len(sweeps))
        sweeps.clear()
    assert counts[0] > 50 and counts[1] < 10


def test_an_edited_copy_runs_its_own_code(run, undrawn, tmp_path):
    text = (ROOT / "mdp.py").read_text(encoding="utf-8")
    Path("mine.py").write_text(text.replace("(21, 10)", "(21, 20)"), encoding="utf-8")
    assert "v*(A) = 48.8389" in run("mine.py grid", tmp_path)
    assert "v*(A) = 24.4194" in run("mdp.py grid")


@pytest.mark.parametrize("name", ["FrozenLake-v1", "Taxi-v4", "CliffWalking-v1"])
def test_the_simulator_plays_the_same_games_as_gymnasium(name):
    env, settings = gym.make(name), {"episodes": 30, "epsilon": 0.2, "initial": 1, "mask": False}
    simulator = mdp.Simulator(mdp.from_gym(env), env.spec.max_episode_steps)
    real, quick = (tabular.sarsa(x, **settings) for x in (env, simulator))
    assert np.array_equal(real, quick)


def test_a_demo_runs_under_the_profiler(tmp_path):
    command = [sys.executable, "-m", "cProfile", "-o", "times", ROOT / "bandits.py", "baseline"]
    assert b"variance" in subprocess.run(command, cwd=tmp_path, capture_output=True).stdout
