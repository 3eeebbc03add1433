"""Ways to search for a policy, each adding one idea to the one before (slides, "Actor-Critic").
The network outputs a logit per action and then, for the methods with a critic, the value V.

  python policy_search.py                            the actor-critic on CartPole, in seconds
  python policy_search.py --method cem               no gradient at all
  python policy_search.py --method reinforce --no-baseline
  python policy_search.py --method one-step-actor-critic
  python policy_search.py --method trpo --env Acrobot
  python policy_search.py --method ppo --env Pendulum     continuous actions

Copy it with nn.py; the flags also need experiment/ and environments.py. In homework:

    import gymnasium as gym
    import policy_search

    net = policy_search.build(gym.make("CartPole-v1"), method="trpo", seed=0)
    scores = policy_search.train(lambda: gym.make("CartPole-v1"), net, method="trpo", steps=20_000)
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.random import Generator

import nn
from nn import Array

# Part 1: the lesson. Each method is an endless loop, which pauses after every update.


class Episode(NamedTuple):
    s: Array
    a: Array
    r: Array
    last: Any  # the state in which it ended
    terminated: bool  # or else a time limit cut it


def play(env: gym.Env, choose: Callable[[Any], Any]) -> Episode:
    """One whole episode, with a = choose(s)."""
    s, _ = env.reset()
    states, actions, rewards = [], [], []
    while True:
        states.append(s)
        actions.append(choose(s))
        s, r, terminated, truncated, _ = env.step(actions[-1])
        rewards.append(float(r))
        if terminated or truncated:
            return Episode(np.array(states), np.array(actions), np.array(rewards), s, terminated)


def returns(r: Array, gamma: float, tail: float = 0.0) -> Array:
    """G = r + gamma G' for each step (handbook §3). `tail` is the value after the last."""
    G = np.zeros(len(r))
    for t in reversed(range(len(r))):
        G[t] = tail = r[t] + gamma * tail
    return G


def grad_log_pi(logits: Array, a: Array) -> Array:
    """The gradient of log π(a) for the logits: onehot(a) - π, as in the gradient bandit."""
    return np.eye(logits.shape[1])[a] - nn.softmax(logits)


def value(net: nn.Sequential, s: Any, terminated: bool) -> float:
    return 0.0 if terminated else net.predict([s]).item(-1)  # a time limit is not an ending


def cem(
    env: gym.Env,
    net: nn.Sequential,
    rng: Generator,
    population: int = 30,
    elite: float = 0.2,
    noise: float = 0.5,
) -> Iterator[None]:
    """The cross-entropy method: try random weights, and refit their distribution to the best."""
    candidate, deviation = net.copy(), np.full(net.params.shape, noise)
    while True:
        samples, scores = rng.normal(net.params, deviation, (population, net.params.size)), []
        for weights in samples:
            candidate.params[:] = weights
            scores.append(play(env, lambda s: candidate.predict([s]).argmax()).r.sum())
        best = samples[np.argsort(scores)[-max(round(elite * population), 1) :]]
        net.params[:] = best.mean(axis=0)
        deviation = np.hypot(best.std(axis=0), 0.1 * noise)  # a floor, or the search dies early
        yield


def reinforce(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: Generator,
    gamma: float = 0.99,
    baseline: bool = True,
) -> Iterator[None]:
    """Make each action more likely, in proportion to the return that followed it.

    The baseline is a running mean of the earlier episodes' returns from the same step on.
    """
    b = np.zeros(0)
    while True:
        episode = play(env, lambda s: nn.sample(net.predict([s])[0], rng))
        G = returns(episode.r, gamma)
        b = np.append(b, G[len(b) :])  # a step that no episode reached before is its own baseline
        advantage = G - b[: len(G)] if baseline else G
        net.backward(grad_log_pi(net(episode.s), episode.a) * advantage[:, None])
        optimizer.step(-net.grads)  # optimizers go down, and we want to go up
        b[: len(G)] += 0.1 * (G - b[: len(G)])
        yield


def ascent(y: Array, a: Array, advantage: Array, actor_weight: float = 1.0) -> Array:
    """Where y = [logits, V] should go: along advantage * grad log π, and V toward its target."""
    direction = np.ones_like(y)
    direction[:, :-1] = actor_weight * grad_log_pi(y[:, :-1], a)
    return direction * advantage[:, None]


def actor_critic(
    env: gym.Env, net: nn.Sequential, optimizer: nn.SGD, rng: Generator, gamma: float = 0.99
) -> Iterator[None]:
    """A learned baseline V(s), with one update per episode (slides, "Actor-Critic: suite")."""
    while True:
        episode = play(env, lambda s: nn.sample(net.predict([s])[0, :-1], rng))
        G = returns(episode.r, gamma, tail=value(net, episode.last, episode.terminated))
        y = net(episode.s)
        net.backward(ascent(y, episode.a, advantage=G - y[:, -1]))
        optimizer.step(-net.grads)
        yield


def one_step_actor_critic(
    env: gym.Env, net: nn.Sequential, optimizer: nn.SGD, rng: Generator, gamma: float = 0.99
) -> Iterator[None]:
    """Learn at every step, from the TD error (Sutton and Barto, "One-step Actor-Critic")."""
    s, discount = env.reset()[0], 1.0
    while True:
        y = net([s])
        a = nn.sample(y[0, :-1], rng)
        s, r, terminated, truncated, _ = env.step(a)
        td_error = float(r) + gamma * value(net, s, terminated) - y[:, -1]
        net.backward(ascent(y, np.array([a]), td_error, actor_weight=discount))
        optimizer.step(-net.grads)
        discount *= gamma
        if terminated or truncated:
            s, discount = env.reset()[0], 1.0
        yield


def main(seed: int = 0) -> None:
    env, net = gym.make("CartPole-v1"), nn.mlp([4, 128, 3], seed=seed)
    env.reset(seed=seed)
    learning = actor_critic(env, net, nn.RMSProp(net.params, lr=5e-3), np.random.default_rng(seed))

    def greedy_score() -> float:
        return float(play(env, lambda s: net.predict([s])[0, :-1].argmax()).r.sum())

    for episodes in range(1, 3001):
        next(learning)
        if episodes % 10 == 0 and all(greedy_score() == 500 for _ in range(10)):
            break
    score = np.mean([greedy_score() for _ in range(20)])
    print(f"CartPole after {episodes} episodes: mean score {score:.1f} over 20 more")


# Part 2: for use. Two methods that the slides only name or lead up to, and the settings.

import sys
from typing import Literal

from nn import act

Method = Literal["cem", "reinforce", "actor-critic", "one-step-actor-critic", "trpo", "ppo"]


def batches(
    env: gym.Env, net: nn.Sequential, rng: Generator, size: int, gamma: float, gae: float
) -> Iterator[tuple[Array, ...]]:
    """Whole episodes, `size` steps or more at a time: s, a, their advantages, and targets for V."""
    policy, actor = nn.policy_for(env.action_space), nn.actor_of(net)
    while True:
        episodes, steps = [], 0
        while steps < size:
            episodes.append(play(env, lambda s: policy.sample(actor.predict([s])[0], rng)))
            steps += len(episodes[-1].r)
        s, a = np.concatenate([e.s for e in episodes]), np.concatenate([e.a for e in episodes])
        G = [returns(e.r, gamma, value(net, e.last, e.terminated)) for e in episodes]
        V = net.predict(s)[:, -1]
        errors = np.split(np.concatenate(G) - V, np.cumsum([len(one) for one in G[:-1]], dtype=int))
        advantage = np.concatenate([nn.gae(error, gamma, gae) for error in errors])
        yield s, a, (advantage - advantage.mean()) / (advantage.std() + 1e-8), V + advantage


def ppo(
    experience: Iterator[tuple[Array, ...]],
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: Generator,
    policy: nn.Softmax | nn.Gaussian,
    epochs: int,
    clip: float,
    entropy: Callable[[], float],
) -> Iterator[dict[str, float]]:
    """Reuse each batch, but stop pushing an action once its chance has moved by a share `clip`."""
    for s, a, advantage, target in experience:
        old_log_pi = policy.log_probability(net.predict(s)[:, :-1], a)[0]
        for _ in range(epochs):
            for rows in np.array_split(rng.permutation(len(a)), max(len(a) // 128, 1)):
                y, A = net(s[rows]), advantage[rows]
                log_pi, dlog_pi = policy.log_probability(y[:, :-1], a[rows])
                ratio, (H, dH) = np.exp(log_pi - old_log_pi[rows]), policy.entropy(y[:, :-1])
                push = ratio * A * np.where(A > 0, ratio < 1 + clip, ratio > 1 - clip)
                dlogits = dlog_pi * push[:, None] + entropy() * dH
                net.backward(np.column_stack([dlogits, target[rows] - y[:, -1]]) / len(rows))
                optimizer.step(-net.grads)
        yield {"entropy": float(H.mean())}


def trpo(
    experience: Iterator[tuple[Array, ...]],
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: Generator,
    n_actions: int,
    max_kl: float,
) -> Iterator[dict[str, float]]:
    """The largest step that changes the policy by at most max_kl (slides, "Other subjects")."""
    for s, a, advantage, target in experience:
        kl = trust_region_step(nn.actor_of(net), s, a, advantage, n_actions, max_kl)
        for rows in rng.integers(len(a), size=(len(a) // 25 + 1, 128)):  # fit the critic
            y = net(s[rows])
            net.backward(ascent(y, a[rows], target[rows] - y[:, -1], actor_weight=0))
            optimizer.step(-net.grads)
        yield {"KL": kl}


def trust_region_step(
    net: nn.Sequential, s: Array, a: Array, advantage: Array, n: int, max_kl: float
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


def fisher_product(net: nn.Sequential, s: Array, n: int) -> Callable[[Array], Array]:
    """v -> F v, where F is the curvature of the mean KL. F itself would have weights**2 entries."""
    twin, params = net.copy(), net.params.astype(float)
    twin.bind(params.copy(), np.zeros(len(params)))  # float64, for the small difference below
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


# A row per method, and on top of it one for the task or its kind. The first is the default task.
# fmt: off
PRESETS: dict[str, dict[str, Any]] = {
    "CartPole-v1": dict(stop_at=500),
    "CartPole-v0": dict(stop_at=200),
    "Acrobot": dict(steps=400_000, stop_at=-80),
    "Pendulum": dict(steps=60_000, gamma=0.95, gae=0.8, entropy=0.1),
    "vector": dict(),
    "board": dict(hidden=[128, 64], conv=[(16, 3, 1)], pool=4, steps=300_000, gamma=0.9,
                  gae=0.85),
    "cem": dict(hidden=[32], optimizer="sgd", steps=300_000, population=30, elite=0.2, noise=0.5),
    "reinforce": dict(hidden=[32], optimizer="rmsprop", lr=5e-3, steps=300_000, baseline=True),
    "actor-critic": dict(hidden=[32], optimizer="rmsprop", lr=1e-2, steps=300_000),
    "one-step-actor-critic": dict(hidden=[32], normalise=True, optimizer="adam", lr=1e-3,
                                  steps=300_000),
    "trpo": dict(hidden=[32], normalise=True, optimizer="rmsprop", lr=1e-2, steps=300_000,
                 batch=500, gae=0.95, max_kl=0.02),
    "ppo": dict(hidden=[64, 64], normalise=True, optimizer="adam", lr=2e-3, steps=400_000,
                gamma=0.995, batch=600, gae=0.95, epochs=6, clip=0.2, entropy=0.01),
}
OWN = {"cem": "population elite noise", "reinforce": "baseline", "actor-critic": "",
       "one-step-actor-critic": "", "trpo": "batch gae max_kl",
       "ppo": "batch gae epochs clip entropy"}
# fmt: on


@nn.with_presets(PRESETS, nn.unused_layers)
def build(
    env: gym.Env,
    *,
    method: Method = "actor-critic",  # or cem, reinforce, one-step-actor-critic, trpo, ppo
    hidden: Sequence[int] = (32,),  # widths of the dense layers
    conv: Sequence[tuple[int, int, int]] = (),  # boards: filters:kernel:stride of each convolution
    pool: int = 0,  # addition: sum up the last convolution in this many waves a side
    normalise: bool = False,  # addition: keep the first dense layer's outputs at one size
    seed: int = 0,
) -> nn.Sequential:
    """An actor and, if the method has one, a critic."""
    if nn.kind_of(env) not in ("vector", "board"):
        raise ValueError(
            "these methods are for vectors and boards: for images use dqn.py or a3c.py"
        )
    layers: Any = dict(hidden=hidden, conv=conv, pool=pool, normalise=normalise)
    policy = nn.policy_for(env.action_space, continuous=method == "ppo")
    return nn.for_environment(env, critics(method), policy, **layers, seed=seed)


def critics(method: str) -> int:
    if method not in OWN:
        raise ValueError(f"method must be one of {', '.join(OWN)}, not {method!r}")
    return 0 if method in ("cem", "reinforce") else 1


def unused(settings: dict[str, Any]) -> dict[str, str]:
    method = settings["method"]
    names = set(" ".join(OWN.values()).split()) - set(OWN.get(method, "").split())
    names |= {"gamma", "lr", "lr_end", "optimizer"} if method == "cem" else set()
    return dict.fromkeys(names, f"with the method {method}")


@nn.with_presets(PRESETS, unused)
def train(
    make_env: Callable[[], gym.Env],
    net: nn.Sequential,
    optimizer: Any = None,
    *,
    method: Method = "actor-critic",
    steps: int = 300_000,  # agent decisions in all; the last update runs a little over
    gamma: float = 0.99,  # the discount
    lr: float = 1e-2,  # the learning rate
    lr_end: float = 0.0,  # addition: the share of lr that is left at the end; 1 keeps it constant
    population: int = 30,  # cem: candidates per generation
    elite: float = 0.2,  # cem: the share of them that is kept
    noise: float = 0.5,  # cem: the first deviation of each weight
    baseline: bool = True,  # reinforce: subtract a baseline from the returns
    batch: int = 1000,  # trpo, ppo: steps per update, at least
    gae: float = 1.0,  # trpo, ppo: GAE's lambda; under 1, returns lean on the critic
    max_kl: float = 0.02,  # trpo: the size of the trust region
    epochs: int = 6,  # ppo: passes over each batch
    clip: float = 0.2,  # ppo: how far a batch may push an action's chance, as a share
    entropy: float = 0.01,  # ppo: a bonus for an undecided policy; it fades to 0 over the run
    stop_at: float | None = None,  # stop once the greedy agent averages this score
    stop_games: int = 20,  # over this many games
    minutes: float | None = None,  # or stop after this long
    start: int = 0,  # steps that are done already, when resuming
    seed: int = 0,
    log: Callable[..., bool | None] | None = None,  # log(step, score, **stats); True stops
) -> list[float]:
    """Leave the best agent that was tried in `net`, and return each training game's score."""
    nn.check_whole(2, 10_000, population=population)
    nn.check_whole(1, 1_000_000, batch=batch, epochs=epochs)
    nn.check_real(0, 1, gamma=gamma, elite=elite, gae=gae, entropy=entropy)
    nn.check_real(1e-9, 1000, noise=noise, max_kl=max_kl, clip=clip)
    limits = steps, minutes, lr, lr_end, stop_at, stop_games, start, seed, log
    run = nn.Driver(make_env, net, optimizer, act, *limits)
    policy, rng = nn.policy_for(run.env.action_space, method == "ppo"), run.rng
    run.check_outputs(policy.outputs + critics(method), f"give build the method {method}")
    env, learner = nn.prepare(run.env, net, run.tally, rng)
    experience, parts = batches(env, learner, rng, batch, gamma, gae), (learner, optimizer, rng)
    loops: dict[str, Iterator[Any]] = {
        "cem": cem(env, learner, rng, population, elite, noise),
        "reinforce": reinforce(env, *parts, gamma, baseline),
        "actor-critic": actor_critic(env, *parts, gamma),
        "one-step-actor-critic": one_step_actor_critic(env, *parts, gamma),
        "trpo": trpo(experience, *parts, policy.outputs, max_kl),
        "ppo": ppo(experience, *parts, policy, epochs, clip, lambda: entropy * (1 - run.done)),
    }
    return run.run(loops[method])


if __name__ == "__main__":
    try:
        from experiment import commands
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/ and environments.py beside this file")
        main()
    else:
        commands.main(build, train, act, PRESETS)
