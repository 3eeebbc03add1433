"""A file that is copied into homework works there, with only what its docstring says to bring."""

import importlib
import re
import shutil

import pytest
from conftest import ROOT, homework, python

NEEDS = {
    "bandits": [],
    "mdp": [],
    "tabular": [],
    "nn": [],
    "environments": ["nn"],
    "dqn": ["nn"],
    "a3c": ["nn"],
    "pg_pong": ["nn"],
    "policy_search": ["nn"],
}


def copy(name, tmp_path):
    folder = tmp_path / "mes devoirs d'\u00e9t\u00e9"
    folder.mkdir()
    for file in (name, *NEEDS[name]):
        shutil.copy(ROOT / f"{file}.py", folder)
    return folder


@pytest.mark.parametrize("name", NEEDS)
def test_the_docstrings_lines_run_and_leave_no_file(name, tmp_path):
    folder, lines = copy(name, tmp_path), homework(importlib.import_module(name))
    (folder / "homework.py").write_text(re.sub(r"range\([\d_]+\)", "range(3)", lines), "utf-8")
    before = set(folder.iterdir())
    result = python("-B", "homework.py", cwd=folder, PYTHONPATH="")
    assert result.returncode == 0, result.stderr
    assert f"{name}." in lines and set(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("bandits", r"UCB: 1\.[45]\d a step and 8\d%"),
        ("mdp", r"24\.42"),
        ("tabular", r"Q-learning wins 1[2-6]\d of 200"),
        ("nn", r"Adam: mean squared error 0\.000"),
        ("dqn", r"(?s)(DQN: mean score (4[89]\d|500).*){2}"),
        ("policy_search", r"(?s)(critic: mean score (4[89]\d|500).*){2}"),
        ("a3c", r"mean score (4[5-9]\d|500)"),
    ],
)
def test_a_lone_copy_learns_and_draws_its_curve(name, result, tmp_path):
    folder = copy(name, tmp_path)
    ran = python(f"{name}.py", cwd=folder, PYTHONPATH="", PYTHONIOENCODING="ascii")
    assert (ran.returncode, ran.stderr) == (0, "") and re.search(result, ran.stdout), ran.stdout
    assert (folder / f"{name}.png").stat().st_size > 5000


def test_a_lone_copy_says_what_the_calls_need(tmp_path):
    ran = python("-c", "import dqn; dqn.train", cwd=copy("dqn", tmp_path), PYTHONPATH="")
    assert re.match(r"AttributeError: .*train: copy applied/.*install", ran.stderr.splitlines()[-1])


@pytest.mark.parametrize("name", [name for name in NEEDS if name != "environments"])
def test_a_flag_names_the_files_to_copy(name, tmp_path):
    result = python(f"{name}.py", "--seed", 1, cwd=copy(name, tmp_path), PYTHONPATH="")
    assert result.returncode == 1 and result.stderr.count("\n") == 1
    assert "experiment/" in result.stderr and "environments.py" in result.stderr


def test_the_support_files_add_flags_for_an_environment_of_ones_own(tmp_path):
    folder = copy("a3c", tmp_path)
    shutil.copy(ROOT / "environments.py", folder)
    for package in "experiment", "applied":
        shutil.copytree(ROOT / package, folder / package)
    recipe = (ROOT / "docs/recipes.md").read_text(encoding="utf-8").split("```")[1]
    (folder / "corridor.py").write_text(recipe.removeprefix("python"))
    flags = "--env", "corridor:Corridor-v0", "--steps", 8000, "--workers", 2
    result = python("a3c.py", *flags, cwd=folder, PYTHONPATH="", PYTHONIOENCODING="ascii")
    assert result.stdout.endswith("mean score -5.0 over 20 episodes\n"), result.stderr
    result = python("a3c.py", "--play", cwd=folder, PYTHONPATH="")
    assert result.returncode == 1 and "copy pretrained/ here" in result.stderr
