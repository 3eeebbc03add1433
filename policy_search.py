"""Ways to search for a policy, each adding one idea to the one before (slides, "Actor-Critic").
Each is an endless loop, which pauses after every update. The network outputs a logit per action
and then, for the methods with a critic, the value V.

  python policy_search.py                            the actor-critic on CartPole, in seconds
  python policy_search.py --method cem               no gradient at all
  python policy_search.py --method reinforce --no-baseline
  python policy_search.py --method one-step-actor-critic
  python policy_search.py --method trpo --env Acrobot
  python policy_search.py --method ppo --env Pendulum     continuous actions

Copy it with nn.py. In homework, on another task:

    import gymnasium as gym
    import numpy as np
    import nn, policy_search

    env, net = gym.make("Acrobot-v1"), nn.mlp([6, 64, 4])  # 6 numbers in; 3 logits and V out
    learning = policy_search.ppo(env, net, nn.Adam(net.params, 2e-3), np.random.default_rng(0))
    with nn.one_thread():
        for update in range(100):
            next(learning)
    print(policy_search.greedy_score(env, net))
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium as gym
import numpy as np
from numpy.random import Generator

import nn
from nn import Array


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


def cem(
    env: gym.Env,
    net: nn.Sequential,
    rng: Generator,
    population: int = 30,  # cem: candidates per generation
    elite: float = 0.2,  # cem: the share of them that is kept
    noise: float = 0.5,  # cem: the first deviation of each weight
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


def returns(r: Array, gamma: float, tail: float = 0.0) -> Array:
    """G = r + gamma G' for each step (handbook §3). `tail` is the value after the last."""
    G = np.zeros(len(r))
    for t in reversed(range(len(r))):
        tail = r[t] + gamma * tail
        G[t] = tail
    return G


def grad_log_pi(logits: Array, a: Array) -> Array:
    """The gradient of log π(a) for the logits, a row per step, as in the gradient bandit."""
    return np.eye(logits.shape[1])[a] - nn.softmax(logits)


def reinforce(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: Generator,
    gamma: float = 0.99,  # the discount
    baseline: bool = True,  # reinforce: subtract a baseline from the returns
    batch_games: int = 1,  # reinforce: episodes per update
) -> Iterator[None]:
    """Make each action more likely, in proportion to the return that followed it.

    The baseline is a running mean of the earlier episodes' returns from the same step on.
    """
    b = np.zeros(0)
    while True:
        gradient = np.zeros_like(net.params)
        for _ in range(batch_games):
            episode = play(env, lambda s: nn.sample(net.predict([s])[0], rng))
            G = returns(episode.r, gamma)
            b = np.append(b, G[len(b) :])  # a step that is new is its own baseline
            advantage = G - b[: len(G)] if baseline else G
            net.backward(grad_log_pi(net(episode.s), episode.a) * advantage[:, None])
            gradient += net.grads / batch_games
            b[: len(G)] += 0.1 * (G - b[: len(G)])
        optimizer.step(-gradient)  # optimizers go down, and we want to go up
        yield


def draw_action(net: nn.Sequential, s: Any, rng: Generator, policy: Any = nn.Softmax) -> Any:
    """a ~ π(a | s), from a network with a critic."""
    return policy.sample(net.predict([s])[0, :-1], rng)


def value(net: nn.Sequential, s: Any, terminated: bool) -> float:
    return 0.0 if terminated else net.predict([s]).item(-1)  # a time limit is not an ending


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
        episode = play(env, lambda s: draw_action(net, s, rng))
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


def collect(
    env: gym.Env,
    net: nn.Sequential,
    rng: Generator,
    size: int,
    gamma: float,
    draw: Callable[..., Any] = draw_action,
    estimate: Callable[[Array, Array], Array] = lambda G, V: G - V,  # of an episode's advantages
) -> tuple[Array, ...]:
    """Whole episodes, of `size` steps or more: s, a, their advantages, and the targets for V."""
    columns, steps = [], 0
    while steps < size:
        episode = play(env, lambda s: draw(net, s, rng))
        G = returns(episode.r, gamma, tail=value(net, episode.last, episode.terminated))
        V = net.predict(episode.s)[:, -1]
        advantage = estimate(G, V)
        columns.append((episode.s, episode.a, advantage, V + advantage))
        steps += len(G)
    s, a, advantage, target = map(np.concatenate, zip(*columns, strict=True))
    return s, a, (advantage - advantage.mean()) / (advantage.std() + 1e-8), target


def trpo(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: Generator,
    gamma: float = 0.99,
    batch: int = 500,  # trpo, ppo: steps per update, at least
    max_kl: float = 0.02,  # trpo: the size of the trust region
    collect: Callable[..., tuple[Array, ...]] = collect,
) -> Iterator[dict[str, float]]:
    """The largest step that changes the policy by at most max_kl (slides, "Other subjects")."""
    while True:
        s, a, advantage, target = collect(env, net, rng, batch, gamma)
        kl = trust_region_step(net, s, a, advantage, max_kl)
        for rows in rng.integers(len(a), size=(len(a) // 25 + 1, 128)):  # fit the critic
            y = net(s[rows])
            net.backward(ascent(y, a[rows], target[rows] - y[:, -1], actor_weight=0))
            optimizer.step(-net.grads)
        yield {"KL": kl}


def trust_region_step(
    net: nn.Sequential, s: Array, a: Array, advantage: Array, max_kl: float
) -> float:
    """Move along the natural gradient, F^-1 g, as far as max_kl allows. Return the KL taken."""
    y, rows, old = net(s), np.arange(len(a)), net.params.copy()
    old_log_pi, dy = nn.log_softmax(y[:, :-1]), np.zeros_like(y)
    dy[:, :-1] = grad_log_pi(y[:, :-1], a) * advantage[:, None] / len(a)
    net.backward(dy)
    fisher = fisher_product(net, s)
    direction = conjugate_gradient(lambda v: fisher(v) + 0.01 * v, net.grads.astype(float))
    step = direction * np.sqrt(2 * max_kl / (direction @ fisher(direction) + 1e-30))
    for shrink in 0.7 ** np.arange(10):  # KL is only about step.F.step / 2, so check it
        net.params[:] = old + shrink * step
        change = nn.log_softmax(net.predict(s)[:, :-1]) - old_log_pi
        kl = float(-(np.exp(old_log_pi) * change).sum(axis=1).mean())
        if kl <= max_kl and np.expm1(change[rows, a]) @ advantage > 0:
            return kl
    net.params[:] = old
    return 0.0


def fisher_product(net: nn.Sequential, s: Array) -> Callable[[Array], Array]:
    """v -> F v, where F is the curvature of the mean KL. F itself would have weights**2 entries."""
    twin, params = net.copy(), net.params.astype(float)
    twin.keep_weights_in(params.copy(), np.zeros(len(params)))  # float64, for the difference below
    y = twin(s)
    pi = nn.softmax(y[:, :-1])

    def product(v: Array) -> Array:
        h, dy = 1e-6 / max(float(np.linalg.norm(v)), 1e-30), np.zeros_like(y)
        twin.params[:] = params + h * v
        dz = (twin.predict(s) - y)[:, :-1] / h  # how the logits move along v
        twin.params[:] = params
        dy[:, :-1] = pi * (dz - (pi * dz).sum(axis=1, keepdims=True)) / len(s)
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


def ppo(
    env: gym.Env,
    net: nn.Sequential,
    optimizer: nn.SGD,
    rng: Generator,
    gamma: float = 0.99,
    batch: int = 600,
    epochs: int = 6,  # ppo: passes over each batch
    clip: float = 0.2,  # ppo: how far a batch may push an action's chance, as a share
    policy: Any = nn.Softmax,
    collect: Callable[..., tuple[Array, ...]] = collect,
) -> Iterator[None]:
    """Reuse each batch, but stop pushing an action once its chance has moved by a share `clip`."""
    while True:
        s, a, advantage, target = collect(env, net, rng, batch, gamma)
        old_log_pi, _ = policy.log_probability(net.predict(s)[:, :-1], a)
        for _ in range(epochs):
            for rows in np.array_split(rng.permutation(len(a)), max(len(a) // 128, 1)):
                y, A = net(s[rows]), advantage[rows]
                log_pi, dlog_pi = policy.log_probability(y[:, :-1], a[rows])
                ratio = np.exp(log_pi - old_log_pi[rows])
                unclipped = np.where(A > 0, ratio < 1 + clip, ratio > 1 - clip)
                dlogits = dlog_pi * (ratio * A * unclipped)[:, None]
                net.backward(np.column_stack([dlogits, target[rows] - y[:, -1]]) / len(rows))
                optimizer.step(-net.grads)
        yield


def greedy_score(env: Any, net: nn.Sequential) -> float:
    """One game, with the likeliest action at each step."""
    return float(play(env, lambda s: net.predict([s])[0, : env.action_space.n].argmax()).r.sum())


LEARNING_RATES = {
    "reinforce": 5e-3,
    "actor_critic": 1e-2,
    "one_step_actor_critic": 3e-3,
    "trpo": 1e-2,
    "ppo": 1e-2,
}


@nn.one_thread()
def main(
    hidden: Sequence[int] = (32,),  # widths of the dense layers
    optimizer: type[nn.SGD] = nn.RMSProp,
    steps: int = 300_000,  # agent decisions in all
    seed: int = 0,
) -> None:
    """The two actor-critics on CartPole. In the project, `--lesson` runs this."""
    curves: dict[str, list[tuple[int, float]]] = {}
    for method in actor_critic, one_step_actor_critic:  # trpo and ppo can take their place
        env = gym.wrappers.RecordEpisodeStatistics(gym.make("CartPole-v1"), buffer_length=steps)
        test_env = gym.make("CartPole-v1")
        env.reset(seed=seed)
        test_env.reset(seed=seed + 1)
        name, net = method.__name__, nn.mlp([4, *hidden, 3], seed=seed)
        rng, lr = np.random.default_rng(seed), LEARNING_RATES[name]
        learning, step = method(env, net, optimizer(net.params, lr), rng), 0
        while step < steps:
            until = env.episode_count + 5
            while env.episode_count < until:
                next(learning)
            step = sum(env.length_queue)
            score = greedy_score(test_env, net)
            curves.setdefault(name, []).append((step, score))
            print(f"{name}, step {step:,}: score {score:g}")
            if score == 500 and all(greedy_score(test_env, net) == 500 for _ in range(10)):
                break
        mean = np.mean([greedy_score(test_env, net) for _ in range(20)])
        print(f"{name}: mean score {mean:.1f} over 20 episodes")
    nn.plot(curves, "policy_search.png", xlabel="step", ylabel="score of a greedy game of CartPole")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.policy_search_calls import PRESETS, act, build, train  # noqa: F401


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone policy_search.py has no {name}: {advice}") from None
    return hand_out("policy_search", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("policy_search", globals())
