"""policy_search.py on any task: `build`, `train`, `act` and the presets."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, get_args

import gymnasium as gym
import numpy as np

import nn
from applied import networks
from applied.checks import MANY, within
from applied.driver import Driver
from applied.learner import Around, Learner
from applied.policies import act, generalised, policy_for
from applied.settings import Settings, keywords, part, pick
from environments import kind_of
from nn import Array, BadInput

__all__ = ["PRESETS", "act", "build", "train"]

Method = Literal["cem", "reinforce", "actor-critic", "one-step-actor-critic", "trpo", "ppo"]
METHODS = get_args(Method)

# What differs from the chapter, for its own task and then for each kind of task.
# fmt: off
USUAL: Settings = dict(scale=True, normalise=True, lr_end=0.0, gae=0.95, entropy=0.01)
PRESETS: dict[str, Settings] = {
    "CartPole-v1": dict(USUAL, stop_at=500),
    "CartPole-v0": dict(USUAL, stop_at=200),
    "vector": dict(USUAL, hidden=[64, 64], optimizer="adam", lr=2e-3, gamma=0.995, entropy=0.05,
                   novelty=3.0, steps=400_000),
    "board": dict(USUAL, hidden=[128, 64], conv=[(16, 3, 1)], pool=4, optimizer="adam", lr=2e-3,
                  gamma=0.9, gae=0.85),
}
# fmt: on


def loop_of(lesson: Any, method: str) -> Any:
    if method not in METHODS:
        raise BadInput(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    return getattr(lesson, method.replace("-", "_"))


def functions(lesson: Any) -> list[Any]:
    """The lesson's functions whose keywords are settings."""
    return [loop_of(lesson, method) for method in METHODS]


def numbers(lesson: Any, method: str) -> Settings:
    lr = lesson.LEARNING_RATES.get(method.replace("-", "_"), 0.0)
    return keywords(loop_of(lesson, method)) | {"lr": lr}


def unused(settings: Settings, lesson: Any) -> dict[str, str]:
    method = settings["method"]
    names = {name for loop in functions(lesson) for name in keywords(loop)}
    names -= numbers(lesson, method).keys()
    names |= {"lr", "lr_end", "optimizer", "novelty"} if method == "cem" else set()
    names |= {"ppo": set(), "trpo": {"entropy"}}.get(method, {"entropy", "gae"})
    return dict.fromkeys(names, f"with the method {method}")


def critics(method: str) -> int:
    return 0 if method in ("cem", "reinforce") else 1


def build(
    env: gym.Env,
    *,
    method: Method = "actor-critic",  # or cem, reinforce, one-step-actor-critic, trpo, ppo
    conv: Sequence[tuple[int, int, int]] = (),  # boards: filters:kernel:stride of each convolution
    scale: bool = False,  # measure inputs, actions and rewards against those of random play
    pool: int = 0,  # sum up the last convolution in this many waves a side
    normalise: bool = False,  # keep the first dense layer's outputs at one size
    seconds: float | None = None,  # the longest that random play may take
    lesson: Any = None,
    **settings: Any,
) -> nn.Sequential:
    """An actor and, if the method has one, a critic."""
    if kind_of(env) not in ("vector", "board"):
        raise BadInput("these methods are for vectors and boards: for images use dqn.py or a3c.py")
    settings |= dict(conv=conv, scale=scale, pool=pool, normalise=normalise, seconds=seconds)
    policy = policy_for(env.action_space, continuous=method == "ppo")
    return networks.for_environment(env, critics(method), policy, **settings)


def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    method: Method = "actor-critic",
    novelty: float = 0.0,  # a bonus for states seldom seen; it fades to 0 in a third of the run
    gae: float = 1.0,  # trpo, ppo: GAE's lambda; under 1, returns lean on the critic
    entropy: float = 0.0,  # ppo: a bonus for an undecided policy; it fades to 0 over the run
    lesson: Any = None,
    **settings: Any,
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's score."""
    within("batch_games", settings["batch_games"], 1, MANY, int)
    run = Driver(make_env, net, optimizer, act, **pick(settings, Driver))
    policy, loop = policy_for(run.game.action_space, method == "ppo"), loop_of(lesson, method)
    sample = run.look(policy.outputs + critics(method), f"give build the method {method}", novelty)
    learner, own = (
        Learner(run.game, net, sample, run.rng, novelty, lambda: run.done),
        pick(settings, loop),
    )
    learning_net, actor = learner.net(), learner.actor()

    def draw(net: Any, s: Any, rng: np.random.Generator) -> Any:
        return lesson.draw_action(actor, s, rng, policy)

    if method in ("trpo", "ppo"):
        blend = {"estimate": lambda G, V: generalised(G - V, own["gamma"], gae)} if gae < 1 else {}
        own["collect"] = partial(part(lesson, loop, "collect"), draw=draw, **blend)
    if method == "ppo":
        own["policy"] = policy
        learning_net = Undecided(learning_net, policy, lambda: entropy * (1 - run.done), run.stats)
    parts = [learning_net] if method == "cem" else [learning_net, optimizer]
    return run.run(loop(learner.env, *parts, run.rng, **own))


class Undecided(Around):
    """Add a bonus times the policy's mean entropy to whatever the backward pass climbs."""

    def __init__(self, net: Any, policy: Any, bonus: Callable[[], float], stats: Settings) -> None:
        self.net, self.policy, self.bonus, self.stats = net, policy, bonus, stats

    def __call__(self, x: Any) -> Array:
        self.y = self.net(x)
        return self.y

    def backward(self, dy: Array) -> None:
        H, dH = self.policy.entropy(self.y[:, :-1])
        self.stats["entropy"] = H.sum() / len(H)
        dy[:, :-1] += self.bonus() / len(H) * dH
        self.net.backward(dy)
