"""Imports go one way, and what a student reads is what runs."""

import ast
import importlib
import inspect
import pickle
import runpy
import sys

import numpy as np
import pytest
from conftest import DEEP, ROOT, Counter, cartpole, python

import dqn
import experiment
from experiment import lessons, terminal

DOOR = "# The lesson ends here"
OURS = {*terminal.CHAPTERS, "applied", "environments", "experiment"}


def imports(text):
    """Each module that this code imports, and for `from a import b` also a.b."""
    found = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            found |= {name.name for name in node.names}
        if isinstance(node, ast.ImportFrom):
            found |= {node.module, *(f"{node.module}.{name.name}" for name in node.names)}
    return found


def test_imports_go_one_way():
    graph = {}
    for path in [*ROOT.glob("*.py"), *ROOT.glob("applied/*.py"), *ROOT.glob("experiment/**/*.py")]:
        name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        text = path.read_text("utf-8").partition(f"\n{DOOR}")[0]
        graph[name] = imports(text.partition('\nif __name__ == "__main__"')[0])
        used, top = {module.split(".")[0] for module in graph[name]} & OURS, name.split(".")[0]
        allowed = {"applied": {"applied", "environments", "nn"}, "experiment": OURS}.get(
            top, {"nn"}
        )
        assert used <= (set() if top in ("bandits", "mdp", "tabular", "nn") else allowed), name
    del graph["experiment.terminal"], graph["applied.door"]  # they import what a script asks for
    while graph:
        leaves = [name for name, used in graph.items() if not used & graph.keys() - {name}]
        assert leaves, f"there is a circle among {sorted(graph)}"
        graph = {name: used for name, used in graph.items() if name not in leaves}


QUICK = "--steps 60 --episodes 1"
DQN = f"{QUICK} --prefill 20 --batch 4"
A3C = f"{QUICK} --workers 1"
SEARCH = f"{QUICK} --method"
PONG = "--env Pong --size 16 --conv 2:4:2,2:3:1 --hidden 4 --pool 2"
KINDS = "", "--plain", "--env Counter-v0", "--env conftest:Pick", "--env Spot-v0", PONG
LAYERS = "Linear.initialise Linear.forward Linear.backward Linear.weight_gradients ReLU.forward"
LAYERS += " ReLU.backward forward_pass backward_pass Sequential.predict Sequential.backward"
CONV = "Conv2d.forward Conv2d.backward Conv2d.weight_gradients patch_index Flatten.forward"
Q_LEARNING = "Replay.add Replay.sample epsilon_greedy td_loss deep_q_learning"
S3 = "returns losses draw_action worker"
# A script, its flags, and the functions that must run: the script's own, or else nn.py's.
COMMANDS = [
    *(("dqn", f"{DQN} {kind}", f"{Q_LEARNING} {LAYERS}") for kind in KINDS),
    ("dqn", f"{DQN} {PONG}", f"{CONV} Flatten.backward Adam.step"),
    (
        "dqn",
        f"{DQN} --double --tau 1",
        "softmax_choice double_td_loss DoubleTarget.predict td_loss",
    ),
    ("dqn", f"{DQN} --quantiles 2", "quantile_loss RMSProp.step RMSProp.root_mean_square"),
    *(("a3c", f"{A3C} {kind}", f"{S3} sample Softmax.log_probability") for kind in KINDS),
    ("a3c", f"{A3C} --env Pendulum --optimizer sgd", f"{S3} SGD.step"),
    ("a3c", f"{A3C} {PONG}", CONV),
    *(
        ("pg_pong", f"{QUICK} --env Rally-v0 --hidden 2 {flags}", names)
        for flags in ("--plain", "--batch-steps 9")
        for names in [
            "Difference.reset Difference.observation network sigmoid chance_of_up discount_rewards"
            " standardise policy_gradient update learn"
        ]
    ),
    ("policy_search", f"{SEARCH} cem --population 2", "play cem"),
    ("policy_search", f"{SEARCH} reinforce", "returns grad_log_pi reinforce softmax log_softmax"),
    ("policy_search", QUICK, "draw_action value ascent actor_critic"),
    ("policy_search", f"{SEARCH} one-step-actor-critic", "one_step_actor_critic"),
    (
        "policy_search",
        f"{SEARCH} trpo --batch 9",
        "collect trpo trust_region_step fisher_product conjugate_gradient",
    ),
    *(
        ("policy_search", f"{SEARCH} ppo --batch 9 {kind}", "collect returns draw_action ppo")
        for kind in (*KINDS[:4], "--env Pendulum")
    ),
    (
        "bandits",
        "epsilon --runs 2 --steps 9",
        "Bandit.pull argmax choose update play_epsilon_greedy expected_best",
    ),
    ("bandits", "ucb --runs 2 --steps 9", "confidence_bound play_ucb"),
    ("bandits", "gradient --runs 2 --steps 9", "softmax sample sampled_gradient play_gradient"),
    ("bandits", "baseline", "exact_gradient optimal_baseline gradient_variance"),
    (
        "mdp",
        "sweeps",
        "grid_model backup solve_bellman evaluation_sweeps improve policy_rounds value_sweeps",
    ),
    ("mdp", "gym", "backup value_sweeps evaluation_sweeps"),
    *(
        ("tabular", f"--episodes 2 {flags}", names)
        for flags in ("", "--env Blackjack")
        for names in [
            "argmax epsilon_greedy chances expectation q_learning_update q_learning_episode"
            " sarsa_episode expected_sarsa_episode mean_row double_q_episode"
        ]
    ),
    ("tabular", "robot --episodes 2 --tau 1", "softmax returns play visits mc_control_episode"),
    ("tabular", "prediction --episodes 2", "mc_prediction_episode td_episode"),
    ("tabular", "bias", "maximisation_bias"),
]
FOR_MAIN = {"main", "draw", "greedy_score", "new_table", "make_pong", "cartpole_worker"}


def functions(name):
    return lessons.functions((ROOT / f"{name}.py").read_text("utf-8").partition(DOOR)[0])


@pytest.mark.parametrize("name", [name for name in terminal.CHAPTERS if name != "nn"])
def test_the_commands_above_cover_every_function(name):
    listed = {x for script, _, names in COMMANDS if script == name for x in names.split()}
    assert {x for x in functions(name) if "__" not in x} - FOR_MAIN <= listed


@pytest.mark.parametrize(("name", "flags", "names"), COMMANDS, ids=lambda x: x[:50])
def test_a_fault_in_any_function_stops_the_command(
    name, flags, names, command, no_figures, monkeypatch
):
    monkeypatch.setattr("applied.driver.Driver.last_games", lambda *_: None)
    monkeypatch.setattr("os.fsync", lambda file: None)
    if "Pong" in flags:  # its random play and its loading are slow
        sample = importlib.import_module("applied.games").random_play
        monkeypatch.setattr(
            "applied.games.random_play", lambda env, seed, *_, **__: sample(env, seed, 0)
        )
        names = " ".join(x for x in names.split() if x in ("td_loss", "losses", "Conv2d.backward"))
    for function in names.split():
        owner = importlib.import_module(name if function in functions(name) else "nn")
        *classes, last = function.split(".")
        owner = getattr(owner, classes[0]) if classes else owner
        real = inspect.unwrap(getattr(owner, last))
        free = ", ".join(real.__code__.co_freevars)
        scope, body = {}, "yield 1 / 0" if inspect.isgeneratorfunction(real) else "1 / 0"
        exec(f"def outer({free}):\n def fault(*a, **k): [{free}]; {body}\n return fault", scope)
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(real, "__signature__", inspect.signature(real), raising=False)
            patch.setattr(real, "__code__", scope["outer"](*real.__code__.co_freevars).__code__)
            getattr(getattr(owner, last), "cache_clear", list)()
            command(importlib.import_module(name), flags)


def edited(tmp_path, name, *changes):
    text = (ROOT / f"{name}.py").read_text("utf-8")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (tmp_path / f"my_{name}.py").write_text(text, "utf-8")
    return tmp_path / f"my_{name}.py"


def test_a_copy_runs_its_own_numbers_and_keywords_and_shows_its_slips(tmp_path):
    keyword = "    gamma: float = 0.995,", "    bonus=0.0,  # mine\n    gamma: float = 0.5,"
    line = "    target_net = net.copy()", "    print(gamma, [1, 2].index(2 * bonus))\n"
    script = edited(tmp_path, "dqn", keyword, (line[0], line[1] + line[0]))
    run = lambda *flags: python(script, *flags, cwd=tmp_path, PYTHONPATH=str(ROOT))  # noqa: E731
    printed = run(*DQN.split(), "--bonus", 0.5).stdout
    assert (
        "\n0.5 0\n" in printed
        and "bonus=0.5" in printed
        and "runs/my_dqn" in printed.replace("\\", "/")
    )
    assert "Traceback" in run(*DQN.split(), "--bonus", 7).stderr
    assert "--bonus X               mine" in run("--help").stdout


@pytest.mark.parametrize("usual", ["epsilon_greedy", "td_loss"])
def test_another_part_in_the_loops_signature_is_used(usual, tmp_path):
    script = edited(tmp_path, "dqn", (f"] = {usual},", "] = lambda *_: 1 / 0,"))
    lesson = type(sys)("mine")
    exec(script.read_text("utf-8"), vars(lesson))
    with pytest.raises(ZeroDivisionError):
        lesson.train(Counter, lesson.build(Counter()), steps=30, prefill=9)


def test_the_workers_of_a_copy_run_its_functions(tmp_path):
    script = edited(tmp_path, "a3c", ("    dy = np.zeros_like(y)", "    1 / 0"))
    result = python(script, "--workers", 2, cwd=tmp_path, PYTHONPATH=str(ROOT))
    assert result.returncode == 1 and "ZeroDivisionError" in result.stderr


def test_a_copy_is_compared_with_the_original_in_one_call(
    tmp_path, monkeypatch, capsys, no_figures
):
    edited(tmp_path, "dqn", ("    dQ[rows, a] = -td_error", "    dQ[rows, a] = 0 * td_error"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_dqn", raising=False)
    mine = importlib.import_module("my_dqn")
    net = mine.build(cartpole())
    before = net.params.copy()
    mine.train(cartpole, net, steps=600)
    assert np.allclose(net.params, before)
    experiment.compare({"mine": mine, "dqn": dqn}, "c.png", seeds=2, env=Counter, steps=50)
    assert capsys.readouterr().out.endswith("cannot tell mine from dqn: more seeds might\n")


@pytest.mark.parametrize("name", DEEP)
def test_a_run_says_what_it_adds_and_a_plain_one_adds_nothing(name, command, no_figures):
    script = importlib.import_module(name)
    flags = {"pg_pong": f"{QUICK} --env Rally-v0", "a3c": A3C}.get(name, QUICK)
    assert "lr_end=0" in command(script, flags).partition("additions")[2].partition("settings")[0]
    printed = command(script, f"{flags} --plain")
    assert "additions    none\nsettings     the chapter's own, but" in printed
    assert not {"Standardise", "Units", "Sparse", "Normalise"} & {
        *printed.replace(",", " ").split()
    }


def test_the_calls_can_be_pickled_and_other_names_are_missing():
    assert pickle.loads(pickle.dumps(dqn.train)) is dqn.train
    assert not hasattr(dqn, "robust_loss") and "train" not in runpy.run_path(dqn.__file__)
