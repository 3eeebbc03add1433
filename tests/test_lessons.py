"""Part 1 stands alone and learns; exercises fail, pass, and name the classic mistakes."""

import importlib
import re
import sys
import types

import pytest
from conftest import ROOT, Rally, python

import nn
from experiment import lessons, terminal

each_chapter = pytest.mark.parametrize("name", terminal.CHAPTERS)


def module(name, text, monkeypatch):
    made = types.ModuleType(name)
    monkeypatch.setitem(sys.modules, name, made)
    exec(compile(text, f"{name}.py", "exec"), vars(made))
    return made


def failures(name, text, checks, monkeypatch):
    """What each check has to say against this text of the chapter."""
    module("nn", lessons.lesson(ROOT / "nn.py"), monkeypatch)
    module(name, text, monkeypatch)
    said = []
    for key, test in vars(module("checks", checks, monkeypatch)).items():
        if key.startswith("test_"):
            try:
                test()
            except pytest.fail.Exception as failure:
                said.append(str(failure))
    return said


@pytest.fixture
def exercise(command, tmp_path):
    def exercise(name):
        command(importlib.import_module(name), "--exercise hw")
        return [(tmp_path / "hw" / f"{x}{name}.py").read_text("utf-8") for x in ("", "test_")]

    return exercise


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("bandits", r"UCB: 1\.[45]\d a step and 8\d%"),
        ("mdp", r"24\.42"),
        ("tabular", r"wins [67]\d\d of 1000"),
        ("nn", r"error 0\.000\d+\n$"),
        ("dqn", r"mean score (4[5-9]\d|500)"),
        ("policy_search", r"mean score (4[5-9]\d|500)"),
        ("a3c", r"mean score [1-5]\d\d\."),  # its workers race, and random play scores 22
    ],
)
def test_a_lesson_runs_alone_and_learns(name, result, command, tmp_path):
    command(importlib.import_module(name), "--lesson hw")
    ran = python(f"{name}.py", cwd=tmp_path / "hw", PYTHONPATH="", PYTHONIOENCODING="ascii")
    assert ran.stderr == "" and re.search(result, ran.stdout), ran.stdout
    assert all("Part 2" not in path.read_text("utf-8") for path in tmp_path.glob("hw/*.py"))


@nn.one_thread()
def test_pongs_lesson_plays_pong_and_learns_a_small_game(monkeypatch, capsys):
    module("nn", lessons.lesson(ROOT / "nn.py"), monkeypatch)
    lesson = module("pg_pong", lessons.lesson(ROOT / "pg_pong.py"), monkeypatch)
    lesson.main(games=1)
    lesson.make_pong = lambda: lesson.Difference(Rally())
    lesson.main(games=60)
    first, *_, last = capsys.readouterr().out.splitlines()
    assert re.match(r"game 1: score -\d\d", first) and float(last.split()[5]) > 12


@each_chapter
def test_an_exercise_fails_with_instructions_and_passes_with_the_lesson(
    name, exercise, monkeypatch
):
    text, checks = exercise(name)
    said = failures(name, text, checks, monkeypatch)
    assert 2 <= len(said) == text.count("    # Write ") == checks.count("\n@check") <= 4
    assert all(re.fullmatch(r"Write .*(Slides|Handbook).*", line) for line in said)
    assert failures(name, lessons.lesson(ROOT / f"{name}.py"), checks, monkeypatch) == []


ENDING = "an ending is ignored"
LIMIT = "a time limit is taken for an ending"


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"),
    [
        ("bandits", "a = argmax(Q, rng)", "a = Q.argmax(axis=1)", "ties always go to the first"),
        ("bandits", "1 / n if alpha is None else alpha", "1 / n", "erases optimism"),
        ("bandits", "(r - b)[:, None]", "r[:, None]", "the baseline is left out"),
        ("bandits", "Q + c * np", "Q - c * np", "the sign is flipped"),
        ("mdp", "gamma * (model.P[s] @ V)", "(model.P[s] @ V)", "gamma is left out"),
        ("mdp", "(model.P[s] @ V)", "(model.P[s] * V).max(axis=-1)", "only one next state"),
        ("mdp", "> V + 1e-11 * abs(V).max()", ">= V", "take turns for ever"),
        ("mdp", "abs(V - old)", "(V - old)", "has no abs"),
        (
            "dqn",
            "target_net.params[:] = net.params",
            "target_net.params = +net.params",
            "without [:]",
        ),
        ("dqn", "explore(net.predict", "explore(target_net.predict", "explore is given"),
        ("a3c", "nn.log_softmax(y[:, :-1])", "np.log(nn.softmax(y[:, :-1]))", "rounded to 0"),
        ("mdp", "gamma, s).max(axis=-1)", "gamma, s).mean(axis=-1)", "the mean is taken"),
        ("tabular", " if first_visit else every", " if False else every", "every visit counts"),
        ("tabular", "r if terminated else r + gamma * max", "r + gamma * max", ENDING),
        ("tabular", "r + gamma * max", "r + max", "gamma is left out"),
        (
            "tabular",
            "terminated else r + gamma * Q[s2][a2]",
            "terminated or truncated else r + gamma * Q[s2][a2]",
            LIMIT,
        ),
        ("nn", "dy.dot(self.W.T)", "dy.dot(self.W)", "W is not transposed"),
        ("nn", "self.dW[:] =", "self.dW =", "self.dW is replaced"),
        ("nn", "dy * (y > 0)", "dy * (dy > 0)", "the sign of dy"),
        ("nn", "-= self.lr * grads /", "+= self.lr * grads /", "the sign is flipped"),
        ("dqn", "target_net.predict(s2)", "net.predict(s2)", "net values s2"),
        ("dqn", "r + discount * target", "r + target", "gamma is left out"),
        ("dqn", "= -td_error", "= td_error", "the sign is flipped"),
        ("dqn", "0.0 if terminated else", "0.0 if terminated or truncated else", LIMIT),
        ("dqn", "0.0 if terminated else gamma", "gamma", ENDING),
        (
            "dqn",
            "if step % target_every == 0",
            "if step % train_every == step % target_every == 0",
            "nested",
        ),
        (
            "dqn",
            "memory.add(s, a, r, s2,",
            "memory.add(s, a, r, [0] if truncated else s2,",
            "joins two games",
        ),
        ("pg_pong", "np.zeros(len(rewards))", "np.zeros_like(rewards)", "whole-number returns"),
        ("pg_pong", "if restart and", "if", "restarts all the same"),
        ("pg_pong", "+ gamma * G", "+ G", "gamma is left out"),
        ("pg_pong", "(dlogps * disc", "(-dlogps * disc", "the sign is flipped"),
        ("policy_search", "np.zeros(len(r))", "np.zeros_like(r)", "whole-number returns"),
        (
            "policy_search",
            "value(net, s, terminated) -",
            "value(net, s, terminated or truncated) -",
            LIMIT,
        ),
        ("policy_search", "gamma * value(net", "value(net", "gamma is left out"),
        ("policy_search", "discount *= gamma", "pass", "not weighed by gamma"),
        ("a3c", "R = 0.0 if terminated", "R = 0.0 if terminated or truncated", LIMIT),
        ("a3c", "+ gamma * R", "+ R", "gamma is left out"),
        ("a3c", "* advantage[:, None]", "* R[:, None]", "not the advantage"),
        ("a3c", "net.params[:] = optimizer.params", "pass", "θ is not copied"),
    ],
)
def test_a_planted_mistake_is_caught_and_named(name, right, wrong, hint, exercise, monkeypatch):
    text, checks = lessons.lesson(ROOT / f"{name}.py"), exercise(name)[1]
    assert right in text
    assert hint in "".join(failures(name, text.replace(right, wrong), checks, monkeypatch))


def test_pytest_in_the_folder_and_work_is_never_overwritten(exercise, command, tmp_path):
    text = exercise("dqn")[0]
    result = python("-m", "pytest", cwd=tmp_path / "hw", PYTHONPATH="")
    assert "3 failed" in result.stdout and "Write td_loss" in result.stdout
    for flags in "--lesson hw", "--exercise hw", "--lesson new --seed 1", "--lesson hw/dqn.py":
        with pytest.raises(SystemExit, match=r"^error: [^\n]*$"):
            command(importlib.import_module("dqn"), flags)
    assert (tmp_path / "hw/dqn.py").read_text("utf-8") == text
