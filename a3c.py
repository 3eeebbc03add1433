"""Asynchronous advantage actor-critic (handbook §7, Algorithm S3; slides, "Actor-Critic").
The network outputs a logit per action and then the value V, so it holds both θ and θ_v.

  python a3c.py                             A3C on CartPole, a worker per core, in seconds
  python a3c.py --plain                     the same, with nothing added to this file
  python a3c.py --workers 1                 A2C: the same worker, run once, in this process
  python a3c.py --env Pendulum              continuous actions
  python a3c.py --env Pong                  Pong from pixels, in minutes

Copy it with nn.py. In homework, on another task, with one worker:

    import gymnasium as gym
    import numpy as np
    import a3c, nn

    env, net = gym.make("Acrobot-v1"), nn.mlp([6, 64, 4])  # 6 numbers in; 3 logits and V out
    learning = a3c.worker(env, net, nn.Adam(net.params, lr=1e-3), np.random.default_rng(0))
    with nn.one_thread():
        for update in range(5000):
            next(learning)
    print(a3c.greedy_score(env, net))
"""

import multiprocessing
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

import nn
from nn import Array


def returns(rewards: Sequence[float], R: float, gamma: float) -> Array:
    """R = r + gamma R for each step, backwards from the last state's value R."""
    targets = np.zeros(len(rewards))
    for i in reversed(range(len(rewards))):
        R = rewards[i] + gamma * R
        targets[i] = R
    return targets


def losses(
    y: Array, a: Array, R: Array, policy: Any = nn.Softmax
) -> tuple[dict[str, float], Array]:
    """The two mean losses (handbook, figure 4), and the gradient of their sum for the outputs y.

    Per step, the policy loss is -log π(a) (R - V), and the value loss is (R - V)**2 / 2.
    """
    log_pi, dlog_pi = policy.log_probability(y[:, :-1], a)
    advantage = R - y[:, -1]  # a constant in the policy loss
    dy = np.zeros_like(y)
    dy[:, :-1] = -dlog_pi * advantage[:, None]
    dy[:, -1] = -advantage
    policy_loss, value_loss = -log_pi @ advantage, advantage @ advantage / 2
    return {"policy_loss": policy_loss / len(a), "value_loss": value_loss / len(a)}, dy


def draw_action(
    net: nn.Sequential, s: Any, rng: np.random.Generator, policy: Any = nn.Softmax
) -> Any:
    """a ~ π(a | s)."""
    return policy.sample(net.predict([s])[0, :-1], rng)


def worker(
    env: gym.Env,
    net: nn.Sequential,  # this worker's own copy, θ'
    optimizer: nn.SGD,  # its params are θ, which all the workers share
    rng: np.random.Generator,
    *,
    t_max: int = 50,  # steps in a game between updates
    gamma: float = 0.98,  # the discount
    draw: Callable[..., Any] = draw_action,
    loss: Callable[..., tuple[dict[str, float], Array]] = losses,
) -> Iterator[tuple[int, dict[str, float]]]:
    """Algorithm S3, for one actor-learner. After each update it yields its steps and its losses."""
    s, _ = env.reset()
    while True:
        net.params[:] = optimizer.params  # synchronise: θ' = θ
        states, actions = [], []
        rewards: list[float] = []
        terminated = truncated = False
        while not (terminated or truncated or len(rewards) == t_max):
            a = draw(net, s, rng)
            states.append(s)
            actions.append(a)
            s, r, terminated, truncated, _ = env.step(a)
            rewards.append(float(r))
        R = 0.0 if terminated else net.predict([s]).item(-1)  # a time limit is not an ending
        stats, dy = loss(net(states), np.array(actions), returns(rewards, R, gamma))
        net.backward(dy)  # dθ and dθ_v, summed over the steps
        optimizer.step(net.grads)  # asynchronously: with no lock, and no waiting
        if terminated or truncated:
            s, _ = env.reset()
        yield len(rewards), stats


@nn.one_thread()
def cartpole_worker(
    net: nn.Sequential, optimizer: nn.SGD, theta: Any, T: Any, T_max: int, seed: int
) -> None:
    """One process. θ arrives as shared memory: a NumPy array would arrive as a private copy."""
    env, optimizer.params = gym.make("CartPole-v1"), np.frombuffer(theta, np.float32)
    env.reset(seed=seed)
    for steps, _ in worker(env, net, optimizer, np.random.default_rng(seed)):
        T.value += steps
        if T.value > T_max:
            return


def greedy_score(env: gym.Env, net: nn.Sequential) -> float:
    """One game, with the likeliest action at each step."""
    s, score, over = env.reset()[0], 0.0, False
    while not over:
        s, r, terminated, truncated, _ = env.step(net.predict([s])[0, :-1].argmax())
        score, over = score + float(r), terminated or truncated
    return score


@nn.one_thread()
def main(
    hidden: Sequence[int] = (64,),  # widths of the dense layers
    optimizer: type[nn.SGD] = nn.RMSProp,
    lr: float = 5e-3,  # the learning rate
    steps: int = 1_000_000,  # T_max: agent decisions in all
    workers: int = 2,
    seed: int = 0,
) -> None:
    """A3C on CartPole. In the project, `python a3c.py --lesson` runs this."""
    spawn = multiprocessing.get_context("spawn")  # the one way to start that all systems have
    env, net = gym.make("CartPole-v1"), nn.mlp([4, *hidden, 3], seed=seed)
    theta, T = spawn.RawArray("f", net.params.tolist()), spawn.RawValue("q", 0)
    job = net, optimizer(net.params, lr), theta, T, steps
    processes = [
        spawn.Process(target=cartpole_worker, args=(*job, seed + rank), daemon=True)
        for rank in range(workers)
    ]
    for process in processes:
        process.start()
    while processes[0].is_alive() and T.value == 0:  # starting takes a moment
        processes[0].join(timeout=0.01)
    curve = []
    while processes[0].is_alive():
        processes[0].join(timeout=0.1)
        net.params[:] = theta
        step, score = T.value, greedy_score(env, net)
        curve.append((step, score))
        print(f"step {step:,}: score {score:g}")
        if score == 500 and all(greedy_score(env, net) == 500 for _ in range(10)):
            break
    if any(process.exitcode for process in processes):
        sys.exit("a worker has failed: see its error above")
    for process in processes:
        process.terminate()
    print(f"mean score {np.mean([greedy_score(env, net) for _ in range(20)]):.1f} over 20 episodes")
    nn.plot({"A3C": curve}, "a3c.png", xlabel="step", ylabel="score of a greedy game of CartPole")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.a3c_calls import PRESETS, act, build, train  # noqa: F401


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone a3c.py has no {name}: {advice}") from None
    return hand_out("a3c", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("a3c", globals())
