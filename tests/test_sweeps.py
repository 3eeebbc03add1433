import csv
import json
import os
import signal
import subprocess
import sys
import time

import pytest
from conftest import ROOT, python
from PIL import Image

import policy_search
from experiment import scores, sweeps, terminal

SCRIPT = ROOT / "policy_search.py"


def results(folder):
    return list(csv.DictReader((folder / "results.csv").read_text().splitlines()))


def summary(folder):
    return json.loads((folder / "summary.json").read_text())


def test_a_run_per_value_and_seed_each_as_if_alone(tmp_path):
    flags = "--steps", 300, "--episodes", 2, "--method", "reinforce", "--no-baseline"
    sweep = "--sweep", "hidden=4,8+8", "--seeds", 2, "--seed", 5, "--out", "a"
    result = python(SCRIPT, *flags, *sweep, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    rows = results(tmp_path / "a")
    assert [(row["setting"], row["seed"], int(row["steps"]) // 100) for row in rows] == [
        (f"hidden={hidden}", seed, 3) for hidden in ("4", "8+8") for seed in "56"
    ]
    *_, last_row, verdict, _ = result.stdout.splitlines()
    assert last_row.startswith("hidden=8+8") and "cannot tell" in verdict
    assert scores.with_error([float(row["score"]) for row in rows[2:]]) in last_row
    assert Image.open(tmp_path / "a/sweep.png").width > 500
    python(SCRIPT, *flags, "--hidden", "8,8", "--seed", 6, "--out", "b", cwd=tmp_path)
    alone, swept = summary(tmp_path / "b"), summary(tmp_path / "a/hidden=8+8-seed=6")
    assert all(alone[key] == swept[key] for key in ("settings", "eval_scores"))


def test_a_failed_run_does_not_lose_the_others(tmp_path):
    flags = "--steps", 100, "--workers", 1, "--sweep", "hidden=0,9", "--out", "a"
    result = python(ROOT / "a3c.py", *flags, cwd=tmp_path)
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert "1 of 2 runs failed" in result.stderr and "weights in a layer" in result.stderr
    assert [bool(row["score"]) for row in results(tmp_path / "a")] == [False, True]


@pytest.mark.skipif(sys.platform == "win32", reason="one process cannot send another Ctrl-C there")
def test_ctrl_c_keeps_what_is_done_and_the_sweep_resumes(tmp_path):
    flags = "--sweep steps=100,1e9 --stop-at none --minutes 0.06 --episodes 1 --out a"
    process = subprocess.Popen(
        [sys.executable, SCRIPT, *flags.split()],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    assert "2 runs" in process.stdout.readline() and "steps=100" in process.stdout.readline()
    short, long = (tmp_path / f"a/steps={steps}-seed=0" for steps in ("100", "1e9"))
    while not (long / "summary.json").exists():
        time.sleep(0.02)
    time.sleep(0.2)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=30)[0].endswith("--resume a\n") and process.returncode == 130
    assert [bool(row["score"]) for row in results(tmp_path / "a")] == [True, False]
    done, curve = (short / "checkpoint.npz").read_bytes(), (long / "scores.csv").read_text()
    assert python(SCRIPT, "--resume", "a", cwd=tmp_path).returncode == 0
    assert all(row["score"] for row in results(tmp_path / "a")) and curve.count("\n") > 1
    assert (short / "checkpoint.npz").read_bytes() == done
    assert (long / "scores.csv").read_text().startswith(curve)


def test_values_become_flags():
    defaults = {"double": False, "n_step": 1}
    assert sweeps.values("double=True,false", defaults, {}) == (
        "double",
        [("double=True", "--double"), ("double=false", "--no-double")],
    )
    for text in ("n-step=1,3", "n_step = 1, 3,", "N_STEP=1;3"):
        assert sweeps.values(text, defaults, {})[1][1] == ("n_step=3", "--n-step=3")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--sweep gama=0.5,0.9", "did you mean gamma"),
        ("--sweep gamma", "different values"),
        ("--sweep gamma=2,0.9", "gamma must be"),
        ("--sweep gamma=0.5,0.5", "different values"),
        ("--sweep gamma=0.5,high", "invalid"),
        ("--sweep gamma=0.5 --sweep gamma=0.9", "swept twice"),
        ("--sweep gamma=0.5,0.9 --gamma 1", "both given and swept"),
        ("--sweep seed=1,2", "use --seeds"),
        ("--sweep baseline=a,b", "baseline=false,true"),
        ("--sweep elite=0.1,0.2", "no effect"),
        ("--sweep env=CartPole,Acrobat", "did you mean Acrobot"),
        ("--sweep gamma=0,1 --seeds 600", "1,000"),
        ("--seeds 0", "seeds must be"),
        ("--seeds 2 --play", "starts new runs"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_run(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), *flags.split()])
    script = policy_search
    with pytest.raises(SystemExit, match=message):
        terminal.start(script.__name__, vars(script))
    assert not any(tmp_path.iterdir())
