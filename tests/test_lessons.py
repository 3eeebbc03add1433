"""Exercises fail, pass, and name the classic mistakes. A passed check means a right solution."""

import ast
import importlib
import re
import sys

import pytest
from conftest import ROOT, python
from mutants import Exercise, why_harmless

from experiment import lessons, terminal

each_chapter = pytest.mark.parametrize("name", terminal.CHAPTERS)


@each_chapter
def test_an_exercise_fails_with_instructions_and_passes_with_the_lesson(name):
    exercise = Exercise(name)
    assert exercise.verdicts() == {}
    exercise.use(exercise.text.replace(lessons.GIVEN, "nn"))
    said = exercise.verdicts()
    assert 3 <= len(said) == exercise.text.count("    # Write ") == len(exercise.tests)
    assert all(re.fullmatch(r"Write .*(Slides|Handbook).*", line) for line in said.values())


@each_chapter
def test_mutants_that_behave_differently_fail(name):
    """A seventh of them. `python tests/mutants.py` tries them all."""
    count, survivors = Exercise(name, patience=0.5).survivors(every=7)
    assert count > 10 and [slip for slip in survivors if not why_harmless(slip)] == []


@each_chapter
def test_solutions_in_another_style_pass(name):
    exercise = Exercise(name)
    others = lessons.functions((ROOT / "tests/other_solutions" / f"{name}.txt").read_text("utf-8"))
    assert others.keys() == exercise.gaps.keys()
    for gap, node in others.items():
        exercise.fill(gap, node)
    assert exercise.verdicts() == {}


@each_chapter
def test_main_uses_every_function_that_is_filled_in(name, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    exercise, called = Exercise(name), set()
    lesson = exercise.module
    lesson.draw = exercise.given.plot = lesson.plot = lambda *_, **__: None
    lesson.nn = exercise.given
    small = {
        "tabular": {"episodes": 5},
        "dqn": {"steps": 502},
        "pg_pong": {"steps": 1200, "hidden": 2},
    }
    sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_qualname))
    try:
        if name == "a3c":  # main runs this in each of its processes
            net, T = lesson.nn.mlp([4, 3]), type("Counter", (), {"value": 0})
            lesson.cartpole_worker(net, lesson.nn.SGD(net.params), net.params.copy(), T, 9, 0)
        else:
            lesson.main(**small.get(name, {"steps": 2000} if name == "policy_search" else {}))
    finally:
        sys.setprofile(None)
    assert called >= exercise.gaps.keys()


ENDING = "an ending is ignored"
LIMIT = "a time limit is taken for an ending"


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"),
    [
        ("bandits", "a = argmax(Q, rng)", "a = Q.argmax(axis=1)", "ties always go to the first"),
        ("bandits", "1 / n if alpha is None else alpha", "1 / n", "erases optimism"),
        ("bandits", "(r - b)[:, None]", "r[:, None]", "the baseline is left out"),
        ("bandits", "Q + c * np", "Q - c * np", "the sign is flipped"),
        ("mdp", "gamma * (P @ V)", "(P @ V)", "gamma is left out"),
        ("mdp", "(P @ V)", "(P * V).max(axis=-1)", "only one next state"),
        ("mdp", "> V + 1e-11 * abs(V).max()", ">= V", "take turns for ever"),
        ("mdp", "abs(V - old)", "(V - old)", "up or down"),
        (
            "dqn",
            "target_net.params[:] = net.params",
            "target_net.params = +net.params",
            "without [:]",
        ),
        ("dqn", "explore(net.predict", "explore(target_net.predict", "explore is given"),
        ("a3c", "-log_pi @", "-np.log(np.exp(log_pi)) @", "rounded to 0"),
        ("dqn", "(s2).max(axis=1)", "(s2).max()", "one max is taken over the whole batch"),
        ("dqn", "        yield\n", "", "yield"),
        ("tabular", "s, a, over = s2, a2,", "a, over = a2,", "the row that act is shown"),
        ("tabular", "other[s2][argmax(Q[s2], rng)]", "max(Q[s2])", "one table both picks"),
        ("mdp", "        yield V\n        if abs", "        if False and abs", "never returns"),
        ("nn", "blocks += dy", "blocks[:] = dy", "overwrite each other"),
        (
            "policy_search",
            "s, r, terminated, truncated, _ = env.step(a)\n        td_error",
            "_, r, terminated, truncated, _ = env.step(a)\n        td_error",
            "the step of V",
        ),
        ("mdp", "gamma).max(axis=1)", "gamma).mean(axis=1)", "the mean is taken"),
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
            "memory.add(s, a, r, [4.0] if truncated else [1.0] if terminated else s2,",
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
        ("policy_search", "discount *= gamma", "pass", "do s and t move on"),
        ("a3c", "R = 0.0 if terminated", "R = 0.0 if terminated or truncated", LIMIT),
        ("a3c", "+ gamma * R", "+ R", "gamma is left out"),
        ("a3c", "* advantage[:, None]", "* R[:, None]", "not the advantage"),
        ("a3c", "net.params[:] = optimizer.params", "pass", "a copy of θ"),
    ],
)
def test_a_planted_mistake_is_caught_and_named(name, right, wrong, hint):
    exercise = Exercise(name, patience=1)
    assert right in exercise.solution
    exercise.use(exercise.solution.replace(right, wrong))
    assert hint in "".join(exercise.verdicts().values())


def test_a_failure_blames_the_function_at_fault():
    exercise = Exercise("dqn")
    exercise.given.Linear.backward = lambda *_: 1 / 0
    assert exercise.verdicts()["test_td_loss"].startswith("The fault is in nn_given.py")
    exercise = Exercise("mdp")
    exercise.fill("backup", ast.parse("def backup(model, V, gamma, s=None): 1 / 0"))
    said = exercise.verdicts()
    assert "in backup" in said["test_backup"]
    assert said["test_value_sweeps"] == "first make test_backup pass"


@pytest.mark.parametrize("order", [("dqn", "nn"), ("nn", "dqn")])
def test_exercises_share_a_folder_in_any_order_and_no_work_is_overwritten(order, command, tmp_path):
    for name in order:
        command(importlib.import_module(name), "--exercise hw")
    text = (tmp_path / "hw/dqn.py").read_text("utf-8")
    solved = (ROOT / "dqn.py").read_text("utf-8").replace("import nn\n", "import nn_given as nn\n")
    for flags in "--lesson hw", "--exercise hw", "--lesson new --seed 1", "--lesson hw/dqn.py":
        with pytest.raises(SystemExit, match=r"^error: [^\n]*$"):
            command(importlib.import_module("dqn"), flags)
    assert (tmp_path / "hw/dqn.py").read_text("utf-8") == text
    (tmp_path / "hw/dqn.py").write_text(solved, "utf-8")
    result = python("-m", "pytest", cwd=tmp_path / "hw", PYTHONPATH="")
    assert "5 failed, 4 passed" in result.stdout and "Write ReLU.backward" in result.stdout


def test_a_lesson_is_a_copy_or_with_no_folder_its_main(command, tmp_path):
    command(importlib.import_module("dqn"), "--lesson hw")
    for name in "dqn.py", "nn.py":
        assert (tmp_path / "hw" / name).read_text("utf-8") == (ROOT / name).read_text("utf-8")
    assert "policy iteration, after 3" in command(importlib.import_module("mdp"), "--lesson")
