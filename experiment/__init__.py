"""All that surrounds a chapter: flags, run folders, evaluation, figures, demos. No learning.

Copy it with applied/, environments.py and nn.py. In homework:

    import dqn
    import experiment

    run = experiment.run(dqn, env="CartPole", seed=0)  # the command, as a call
    env, net = experiment.load_agent(run.folder, dqn.build)
    scores = experiment.evaluate(env, net, dqn.act, episodes=20)
    experiment.record(env, net, dqn.act, "game.gif")
"""

import importlib
from typing import Any

HOMES = {
    "run": "runs",
    "load_agent": "agents",
    "evaluate": "agents",
    "record": "playback",
    "compare": "comparing",
}


def __getattr__(name: str) -> Any:
    """Import a function's file on first use, so that each command loads only what it needs."""
    if name not in HOMES:
        raise AttributeError(f"experiment has {', '.join(HOMES)}, but no {name}")
    return getattr(importlib.import_module(f"experiment.{HOMES[name]}"), name)
