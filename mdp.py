"""Known models (slides, sections 3 and 4; handbook §2): policy evaluation, policy iteration and
value iteration. Each pauses after every sweep or round, so that the caller can look at it.

  python mdp.py                       the slides' two worlds, and FrozenLake
  python mdp.py robot --sweeps 3      value iteration, with its first three sweeps
  python mdp.py robot --watch         the same in a window, at a sweep a key
  python mdp.py map FILE --slip 0.2 --step-reward -0.04 --gamma 0.9     a grid of your own

A map has a row per line: . is free, # a wall, S the start, and a number an end state with that
value. FrozenLake's letters work too.

Copy this file alone. In homework, on a model of your own:

    import numpy as np
    import mdp

    P = np.array([[[0.9, 0.1], [0, 1]], [[1, 0], [0.5, 0.5]]])  # P[s, a, s2]
    model = mdp.Model(P, R=np.array([[1.0, 0], [3, 2]]))
    *_, V = mdp.value_sweeps(model, np.zeros(2), gamma=0.9, theta=1e-6)
    print(V, mdp.backup(model, V, gamma=0.9).argmax(axis=1))
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

type Array = np.ndarray

# With no order, a sweep reads only the old values: the slides' "two arrays". With an order, such as
# range(states), it visits one state at a time, and reads each new value at once: "in place".
type Order = Sequence[int] | None

MOVES = {"N": (-1, 0), "E": (0, 1), "S": (1, 0), "W": (0, -1)}  # as (rows, columns)


class Model(NamedTuple):
    P: Any  # P[s, a, s2] is the chance of going on to s2; what a row lacks of 1, that of ending
    R: Array  # R[s, a] is the expected reward


def grid_model() -> Model:
    """The slides' endless 5x5 grid. States are numbered row by row, from the top left."""
    P, R = np.zeros((25, 4, 25)), np.zeros((25, 4))
    jumps = {1: (21, 10), 3: (13, 5)}  # A leads to A' and pays 10; B leads to B' and pays 5
    for s in range(25):
        for a, (down, right) in enumerate(MOVES.values()):
            row, column = s // 5 + down, s % 5 + right
            if s in jumps:
                s2, r = jumps[s]
            elif 0 <= row < 5 and 0 <= column < 5:
                s2, r = 5 * row + column, 0
            else:
                s2, r = s, -1
            P[s, a, s2], R[s, a] = 1, r
    return Model(P, R)


def backup(model: Model, V: Array, gamma: float, s: int | None = None) -> Array:
    """q from V (slides, equation 3): q[s, a] for all the states, or q[a] for the state s."""
    P, R = model if s is None else (model.P[s], model.R[s])
    return R + gamma * (P @ V)


def solve_bellman(model: Model, policy: Array, gamma: float) -> Array:
    """The value of policy[s, a]: V = (I - gamma P)^-1 R, with P and R averaged over its actions."""
    P = np.einsum("sa,sat->st", policy, model.P)
    R = np.einsum("sa,sa->s", policy, model.R)
    return np.linalg.solve(np.eye(len(R)) - gamma * P, R)


def evaluation_sweeps(
    model: Model, policy: Array, V: Array, gamma: float, theta: float, order: Order = None
) -> Iterator[Array]:
    """Repeat equation 2 until no value changes by over theta (slides, "policy evaluation")."""
    while True:
        old = V
        if order is None:
            V = (policy * backup(model, old, gamma)).sum(axis=1)
        else:
            V = old.copy()
            for s in order:
                V[s] = policy[s] @ backup(model, V, gamma, s)
        yield V
        if abs(V - old).max() <= theta:
            return


def improve(policy: Array, q: Array, V: Array) -> Array:
    """A new policy, which plays the best action under q wherever that beats V, the old value."""
    gains = q.max(axis=1) > V + 1e-11 * abs(V).max()  # or tied actions could take turns for ever
    greedy = np.eye(q.shape[1])[q.argmax(axis=1)]
    return np.where(gains[:, None], greedy, policy)


def policy_rounds(
    model: Model, policy: Array, gamma: float, evaluate: Callable = solve_bellman
) -> Iterator[tuple[Array, Array]]:
    """Policy iteration: evaluate and improve in turn (slides, "policy improvement")."""
    while True:
        V = evaluate(model, policy, gamma)
        yield V, policy
        old, policy = policy, improve(policy, backup(model, V, gamma), V)
        if np.array_equal(policy, old):
            return


def value_sweeps(
    model: Model, V: Array, gamma: float, theta: float, order: Order = None
) -> Iterator[Array]:
    """Repeat equation 4 until no value changes by over theta (slides, "value iteration")."""
    while True:
        old = V
        if order is None:
            V = backup(model, old, gamma).max(axis=1)
        else:
            V = old.copy()
            for s in order:
                V[s] = backup(model, V, gamma, s).max()
        yield V
        if abs(V - old).max() <= theta:
            return


def draw(curves: dict[str, Any], path: str, **axis_options: str) -> None:
    from matplotlib.figure import Figure  # slow to import, so only when it is needed

    figure = Figure(layout="constrained")
    axes = figure.add_subplot(**axis_options)
    for name, curve in curves.items():
        axes.plot(curve, label=name)
    axes.legend()
    figure.savefig(path)
    print(f"the curves are in {path}")


def main() -> None:
    """The 5x5 grid by all three methods. In the project, `--lesson` runs this."""
    model, uniform, zeros = grid_model(), np.full((25, 4), 0.25), np.zeros(25)
    rounds = list(policy_rounds(model, uniform, gamma=0.9))
    best, policy = rounds[-1]
    moves = np.array(list(MOVES))[policy.argmax(axis=1)]
    print(f"policy iteration, after {len(rounds)} rounds:\n{moves.reshape(5, 5)}")

    sweeps = list(evaluation_sweeps(model, uniform, zeros, gamma=0.9, theta=1e-4))
    print(f"the uniform policy, after {len(sweeps)} sweeps:\n{sweeps[-1].reshape(5, 5).round(2)}")

    errors = {}
    for name, order in ("two arrays", None), ("in place", range(25)):
        sweeps = list(value_sweeps(model, zeros, gamma=0.9, theta=1e-4, order=order))
        print(f"value iteration, {name}, after {len(sweeps)} sweeps:")
        print(sweeps[-1].reshape(5, 5).round(2))
        errors[name] = [abs(V - best).max() for V in sweeps]
    draw(errors, "mdp.png", xlabel="sweep", ylabel="largest error of value iteration", yscale="log")


# The lesson ends here. These last lines lead to the rest of the project, if it is there.

if TYPE_CHECKING:
    from applied.mdp_calls import *  # noqa: F403


def __getattr__(name: str) -> Any:
    try:
        from applied.door import hand_out
    except ModuleNotFoundError:
        advice = "copy applied/, environments.py and nn.py beside it, or pip install the project"
        raise AttributeError(f"a lone mdp.py has no {name}: {advice}") from None
    return hand_out("mdp", globals(), name)


if __name__ == "__main__":
    try:
        from experiment.terminal import start
    except ModuleNotFoundError:
        if sys.argv[1:]:
            sys.exit("error: flags need experiment/, applied/, environments.py and nn.py here")
        main()
    else:
        start("mdp", globals())
