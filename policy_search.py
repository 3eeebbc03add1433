"""Five ways to search for a policy on small tasks, each adding one idea to the one before.

  python policy_search.py                            the actor-critic on CartPole, in seconds
  python policy_search.py --method cem               no gradient at all
  python policy_search.py --method reinforce --no-baseline
  python policy_search.py --method one-step-actor-critic
  python policy_search.py --method trpo --env Acrobot

Copy it with nn.py; the flags also need experiment.py, environments.py and display.py. In homework:

    import gymnasium as gym
    import policy_search

    net = policy_search.build(gym.make("CartPole-v1"), method="trpo", seed=0)
    scores = policy_search.train(lambda: gym.make("CartPole-v1"), net, method="trpo", steps=20_000)

The network outputs a logit per action and then, for the methods with a critic, the value V.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

import nn
from nn import Array

Method = Literal["cem", "reinforce", "actor-critic", "one-step-actor-critic", "trpo"]
Updates = Iterator[None]  # each method is an endless loop, which yields after every update


def cem(game: Game, net: nn.Network, population: int, elite: float, noise: float) -> Updates:
    """The cross-entropy method: try random weights, and refit their distribution to the best."""
    candidate, deviation = net.copy(), np.full(net.params.shape, noise)
    while True:
        samples = game.rng.normal(net.params, deviation, (population, net.params.size))
        scores = []
        for candidate.params[:] in samples:
            scores.append(game.play(candidate, greedy=True).r.sum())
            game.run.streak.clear()  # a candidate's game says nothing of the agent, their mean
        best = samples[np.argsort(scores)[-max(round(elite * population), 1) :]]
        net.params[:] = best.mean(axis=0)
        deviation = np.hypot(best.std(axis=0), 0.1 * noise)  # a floor, or the search dies early
        game.play(net, greedy=True)
        yield


def reinforce(game: Game, net: nn.Network, gamma: float, baseline: bool) -> Updates:
    """Make each action more likely, in proportion to the return that followed it.

    The baseline is a running mean of the earlier episodes' returns from the same step on.
    """
    b = np.zeros(0)
    while True:
        episode = game.play(net)
        G = returns(episode.r, gamma)
        b = np.append(b, G[len(b) :])  # a step that no episode reached before is its own baseline
        advantage = G - b[: len(G)] if baseline else G
        net.backward(-grad_log_pi(net(episode.s), episode.a) * advantage[:, None])
        game.run.descend(net.grads)
        b[: len(G)] += 0.1 * (G - b[: len(G)])
        yield


def actor_critic(game: Game, net: nn.Network, gamma: float) -> Updates:
    """A learned baseline V(s), with one update per episode (slides, "Actor-Critic: suite")."""
    while True:
        episode = game.play(net)
        G = returns(episode.r, gamma, tail=value(net, episode.last, episode.terminated))
        y = net(episode.s)
        net.backward(-ascent(y, episode.a, advantage=G - y[:, -1]))
        game.run.descend(net.grads)
        yield


def one_step_actor_critic(game: Game, net: nn.Network, gamma: float) -> Updates:
    """Learn at every step, from the TD error (Sutton and Barto, "One-step Actor-Critic")."""
    while True:
        s, discount, over = game.reset(), 1.0, False
        while not over:
            y = net([s])
            a = nn.sample(nn.softmax(y[:, :-1]), game.rng)
            s, r, terminated, over = game.step(a.item())
            td_error = r + gamma * value(net, s, terminated) - y[:, -1]
            net.backward(-ascent(y, a, td_error, actor_weight=discount))
            game.run.descend(net.grads)
            discount *= gamma
        yield


def trpo(game: Game, net: nn.Network, gamma: float, batch: int, max_kl: float) -> Updates:
    """The largest step that changes the policy by at most max_kl (slides, "Other subjects")."""
    while True:
        episodes = [game.play(net)]
        while sum(len(episode.r) for episode in episodes) < batch:
            episodes.append(game.play(net))
        s, a = np.concatenate([e.s for e in episodes]), np.concatenate([e.a for e in episodes])
        G = np.concatenate(
            [returns(e.r, gamma, value(net, e.last, e.terminated)) for e in episodes]
        )
        advantage = G - net.predict(s)[:, -1]
        kl = trust_region_step(actor(net), s, a, advantage - advantage.mean(), game.n, max_kl)
        game.run.stats["KL"] = kl
        for rows in game.rng.integers(len(G), size=(len(G) // 25 + 1, 128)):  # fit the critic
            y = net(s[rows])
            net.backward(-ascent(y, a[rows], G[rows] - y[:, -1], actor_weight=0))
            game.run.descend(net.grads)
        yield


def grad_log_pi(logits: Array, a: Array) -> Array:
    """The gradient of log pi(a) for the logits: onehot(a) - pi, as in the gradient bandit."""
    return np.asarray((a[:, None] == np.arange(logits.shape[1])) - nn.softmax(logits))


def ascent(y: Array, a: Array, advantage: Array, actor_weight: float = 1.0) -> Array:
    """Where [logits, V] should go: along advantage * grad log pi, and V toward its target."""
    direction = np.ones_like(y)
    direction[:, :-1] = actor_weight * grad_log_pi(y[:, :-1], a)
    return direction * advantage[:, None]


def returns(r: Array, gamma: float, tail: float = 0.0) -> Array:
    """G = r + gamma G' for each step (handbook §3). `tail` is the value after the last."""
    G = np.zeros(len(r))
    for t in reversed(range(len(r))):
        G[t] = tail = r[t] + gamma * tail
    return G


def value(net: nn.Network, s: Any, terminated: bool) -> float:
    return 0.0 if terminated else float(net.predict([s])[0, -1])  # a time limit is not an ending


def trust_region_step(
    net: nn.Network, s: Array, a: Array, advantage: Array, n: int, max_kl: float
) -> float:
    """Move along the natural gradient, F^-1 g, as far as max_kl allows. Return the KL taken."""
    y, rows, old = net(s), np.arange(len(a)), net.params.copy()
    old_log_pi, dy = nn.log_softmax(y[:, :n]), np.zeros_like(y)
    dy[:, :n] = grad_log_pi(y[:, :n], a) * advantage[:, None] / len(a)
    net.backward(dy)
    fisher = fisher_product(net, s, n)
    direction = conjugate_gradient(lambda v: fisher(v) + 0.01 * v, net.grads.astype(float))
    step = direction * np.sqrt(2 * max_kl / (direction @ fisher(direction) + 1e-30))
    for shrink in 0.7 ** np.arange(10):  # KL is only about step.F.step / 2, so check it
        net.params[:] = old + shrink * step
        change = nn.log_softmax(net.predict(s)[:, :n]) - old_log_pi
        kl = float(-(np.exp(old_log_pi) * change).sum(axis=1).mean())
        if kl <= max_kl and np.expm1(change[rows, a]) @ advantage > 0:
            return kl
    net.params[:] = old
    return 0.0


def fisher_product(net: nn.Network, s: Array, n: int) -> Callable[[Array], Array]:
    """v -> F v, where F is the curvature of the mean KL. F itself would have weights**2 entries."""
    twin, params = net.copy(), net.params.astype(float)
    twin.bind(
        params.copy(), np.zeros(len(params))
    )  # in float64, a small difference is exact enough
    y = twin(s)
    pi = nn.softmax(y[:, :n])

    def product(v: Array) -> Array:
        h, dy = 1e-6 / max(float(np.linalg.norm(v)), 1e-30), np.zeros_like(y)
        twin.params[:] = params + h * v
        dz = (twin.predict(s) - y)[:, :n] / h  # how the logits move along v
        twin.params[:] = params
        dy[:, :n] = pi * (dz - (pi * dz).sum(axis=1, keepdims=True)) / len(s)
        twin.backward(dy)
        return twin.grads.copy()

    return product


def conjugate_gradient(product: Callable[[Array], Array], g: Array, iterations: int = 10) -> Array:
    """Nearly the x with product(x) = g, from a few products."""
    x, residual, direction = np.zeros_like(g), g, g
    for _ in range(iterations):
        if (size := residual @ residual) < 1e-20:
            break
        image = product(direction)
        length = size / (direction @ image)
        x, residual = x + length * direction, residual - length * image
        direction = residual + (residual @ residual) / size * direction
    return x


@nn.one_thread()
@np.errstate(over="ignore", invalid="ignore")  # the update reports these itself, as one error
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Network,
    optimizer: nn.SGD | None = None,
    *,
    method: Method = "actor-critic",
    steps: int = 300_000,  # agent decisions in all
    gamma: float = 0.99,  # the discount
    lr: float | None = None,  # the learning rate; if none, the optimizer's own
    lr_end: float = 0.0,  # the share of lr that is left at the last step
    population: int = 30,  # cem: candidates per generation
    elite: float = 0.2,  # cem: the share of them that is kept
    noise: float = 0.5,  # cem: the first deviation of each weight
    baseline: bool = True,  # reinforce: subtract a baseline from the returns
    batch: int = 1000,  # trpo: steps per update, at least
    max_kl: float = 0.02,  # trpo: the size of the trust region
    stop_at: float | None = None,  # stop once recent games average this score
    stop_games: int = 20,  # how many games count as recent
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Train `net` in place and return each game's score."""
    nn.check_whole(2, 10_000, population=population)
    nn.check_whole(1, 1_000_000, batch=batch)
    nn.check_whole(0, seed=seed)
    nn.check_real(0, 1, gamma=gamma, elite=elite)
    nn.check_real(1e-9, 1000, noise=noise, max_kl=max_kl)
    env, rng = make_env(), np.random.default_rng([seed, start])
    outputs = nn.count_actions(env) + has_critic(method)
    if net.predict([env.reset(seed=int(rng.integers(2**31)))[0]]).shape != (1, outputs):
        raise ValueError(f"for {method}, net must output {outputs} values: give build that method")
    optimizer = optimizer or nn.RMSProp(net.params, LR[method])
    game = Game(
        env, nn.Progress(start, steps, optimizer, lr, lr_end, stop_at, stop_games, log), rng
    )
    updates = {
        "cem": cem(game, net, population, elite, noise),
        "reinforce": reinforce(game, net, gamma, baseline),
        "actor-critic": actor_critic(game, net, gamma),
        "one-step-actor-critic": one_step_actor_critic(game, net, gamma),
        "trpo": trpo(game, net, gamma, batch, max_kl),
    }
    with contextlib.suppress(Finished), contextlib.closing(env):
        for _ in updates[method]:
            while game.run.streak:  # it has reached stop_at: can it do that again?
                game.play(net, greedy=True)
    return game.run.scores


def build(
    env: gym.Env,
    *,
    method: Method = "actor-critic",  # cem, reinforce, actor-critic, one-step-actor-critic or trpo
    hidden: Sequence[int] = (32,),  # widths of the dense layers
    seed: int = 0,
) -> nn.Network:
    """An actor and, if the method has one, a critic beside it."""
    if len(env.observation_space.shape or ()) > 1:
        raise ValueError("these methods are for vector observations: for images use dqn.py")
    net = nn.for_environment(env, nn.count_actions(env), hidden, (), seed)
    return (
        nn.Parallel(net, nn.for_environment(env, 1, hidden, (), seed + 1))
        if has_critic(method)
        else net
    )


def has_critic(method: str) -> bool:
    if method not in LR:
        raise ValueError(f"method must be one of {', '.join(LR)}, not {method!r}")
    return method not in ("cem", "reinforce")


def actor(net: nn.Network) -> Any:
    return net.layers[0] if isinstance(net, nn.Parallel) else net


def act(net: nn.Network, observation: Any, action_space: Any, rng: object = None) -> int:
    """The greedy action: the one that the policy finds most likely."""
    return int(action_space.start + actor(net).predict([observation])[0, : action_space.n].argmax())


def action_values(net: nn.Network, observations: Any, n_actions: int) -> Array:
    return nn.softmax(actor(net).predict(observations)[:, :n_actions])


class Episode(NamedTuple):
    s: Array
    a: Array
    r: Array
    last: Any  # the state in which it ended
    terminated: bool


class Finished(Exception):
    """The steps are used up, stop_at is reached, or `log` has asked to stop."""


class Game:
    """The environment, with its steps and scores counted."""

    def __init__(self, env: Any, run: nn.Progress, rng: np.random.Generator) -> None:
        self.env, self.run, self.rng = env, run, rng
        self.n, self.first_action = int(env.action_space.n), int(env.action_space.start)

    def reset(self) -> Any:
        self.score = 0.0
        return self.env.reset()[0]

    def step(self, a: int) -> tuple[Any, float, bool, bool]:
        """The next state, the reward, whether that is a true ending, and whether it is any."""
        if not self.run.next_step():
            raise Finished
        s, r, terminated, truncated, _ = self.env.step(self.first_action + a)
        self.score += float(r)
        if terminated or truncated:
            self.run.game_over(self.score)
        return s, float(r), terminated, terminated or truncated

    def play(self, net: nn.Network, greedy: bool = False) -> Episode:
        """One whole episode."""
        s, over, record = self.reset(), False, []
        while not over:
            logits = actor(net).predict([s])[0, : self.n]
            # The largest logit after adding Gumbel noise is a draw from their softmax, and is fast.
            a = int((logits if greedy else logits + self.rng.gumbel(size=self.n)).argmax())
            before = np.array(s)
            s, r, terminated, over = self.step(a)
            record.append((before, a, r))
        states, actions, rewards = map(np.array, zip(*record, strict=True))
        return Episode(states, actions, rewards, s, terminated)


LR = {
    "cem": 0.0,
    "reinforce": 5e-3,
    "actor-critic": 1e-2,
    "one-step-actor-critic": 3e-3,
    "trpo": 1e-2,
}
PRESETS: dict[str, dict[str, Any]] = {
    **{method: dict(lr=lr) for method, lr in LR.items()},
    "CartPole-v1": dict(stop_at=500),
    "CartPole-v0": dict(stop_at=200),
    "Acrobot": dict(steps=400_000, stop_at=-85, stop_games=40),
}


def unused(settings: dict[str, Any]) -> dict[str, str]:
    own = {"cem": "population elite noise", "reinforce": "baseline", "trpo": "batch max_kl"}
    method = settings["method"]
    names = " ".join(words for name, words in own.items() if name != method)
    names += " gamma lr lr_end optimizer" if method == "cem" else ""
    return dict.fromkeys(names.split(), f"with --method {method}")


if __name__ == "__main__":
    try:
        import experiment
    except ModuleNotFoundError as error:
        if len(sys.argv) > 1:
            sys.exit(f"error: {error}: flags need experiment.py, environments.py and display.py")
        scores = train(lambda: gym.make("CartPole-v1"), build(gym.make("CartPole-v1")), stop_at=500)
        print(f"CartPole, {len(scores)} training games; the last scores:", *scores[-10:])
    else:
        experiment.main(build, train, act, PRESETS)
