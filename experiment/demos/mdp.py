"""The demos of mdp.py."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from applied.maps import as_text
from applied.worlds import World
from experiment import terminal
from experiment.demos import grids, shared
from experiment.demos.watch import sweeps as watch_sweeps
from nn import Array, BadInput


def show(
    title: str, world: World, V: Array, policy: Array | None = None, digits: int = 3
) -> grids.Panel:
    print(f"{title}:\n{as_text(world, V, policy, digits)}")
    return title, world, V, policy


def solve(
    mdp: Any,
    world: World,
    gamma: float,
    order: Any = False,
    *,
    watch: bool = False,
    gif: Path | None = None,
) -> tuple[Array, Array]:
    """Value iteration, after showing it if that was asked for."""
    if watch or gif:
        watch_sweeps(mdp, world, gamma, order, gif)
    return mdp.value_iteration(world, gamma, in_place=order)


def grid(mdp: Any, figure: Figure, gamma: float = 0.9, **options: Any) -> None:
    """The 5x5 grid under the uniform and the optimal policy, with Bellman's equation checked."""
    world = mdp.gridworld()
    best, policy = solve(mdp, world, gamma, **options)
    V = mdp.evaluate_policy(world, mdp.uniform_policy(world), gamma)
    panels = [show("uniform policy", world, V, digits=2)]
    for s, q in enumerate(mdp.action_values(world, V, gamma)[:3]):
        print(f"  v(1,{s + 1}) = ({' + '.join(f'{x:.4f}' for x in q)}) / 4 = {q.mean():.4f}")
    panels.append(show("optimal policy", world, best, policy, digits=2))
    terms = ", ".join(f"{x:.4f}" for x in mdp.action_values(world, best, gamma, 0))
    print(f"  v*(1,1) = max({terms}) = {best[0]:.4f}\n  v*(A) = {best[1]:.4f}")
    grids.draw(figure, f"The 5x5 grid under two policies, at γ = {gamma:g}", panels)


def sweeps(mdp: Any, figure: Figure, gamma: float = 0.9, theta: float = 1e-4) -> None:
    """On the 5x5 grid: two arrays against in place, and each round of policy iteration."""
    world, rounds = mdp.gridworld(), []
    best, _ = mdp.policy_iteration(world, gamma, log=lambda V, pi: rounds.append((V, pi)))
    uniform = mdp.uniform_policy(world)
    for method in ("two-arrays", "in-place"):
        Vs: list[Array] = []
        mdp.evaluate_policy(world, uniform, gamma, method=method, theta=theta, log=Vs.append)
        print(f"{method}: policy evaluation takes {len(Vs)} sweeps")
        Vs.clear()
        mdp.value_iteration(world, gamma, theta=theta, in_place=method == "in-place", log=Vs.append)
        errors = ", ".join(f"{abs(V - best).max():.2f}" for V in Vs[:6])
        print(f"{method}: value iteration takes {len(Vs)} sweeps, with errors {errors}, ...")
    panels = [show(f"round {k}", world, V, pi, 2) for k, (V, pi) in enumerate(rounds, 1)]
    grids.draw(figure, f"Each round of policy iteration, at γ = {gamma:g}", panels)


def constant(mdp: Any, figure: Figure, gamma: float = 0.9, constant: float = 1.0) -> None:
    """Add a constant to every reward: an endless world keeps its policy, one with ends may not."""
    panels = [
        show(f"{name}, rewards {c:+g}", world, *solve(mdp, mdp.add_constant(world, c), gamma), 2)
        for name, world in (("grid", mdp.gridworld()), ("robot", mdp.robot()))
        for c in (0, constant)
    ]
    title = f"Optimal policies, with a constant added to each reward, at γ = {gamma:g}"
    grids.draw(figure, title, panels)


def robot(
    mdp: Any,
    figure: Figure,
    gamma: float = 0.9,
    slip: float = 0.2,
    step_reward: float = 0.0,
    sweeps: int = 0,
    in_place: bool = False,
    **options: Any,
) -> None:
    """The 3x4 robot under both conventions for its ends; in place, it sweeps from bottom left."""
    if sweeps < 0:
        raise BadInput(f"--sweeps must be 0 or more, not {sweeps}")
    world, paid = mdp.robot(slip, step_reward), mdp.robot(slip, step_reward, pay_on_entry=True)
    order = np.arange(12).reshape(3, 4)[::-1].ravel().tolist() if in_place else False
    V, policy = solve(mdp, world, gamma, order, **options)
    history: list[Array] = []
    mdp.value_iteration(world, gamma, in_place=order, log=history.append)
    panels = [show(f"sweep {k}", world, x, digits=4) for k, x in enumerate(history[:sweeps], 1)]
    panels.append(show("an end is worth its reward", world, V, policy, 4))
    panels.append(show("an end is worth 0, and entering pays", paid, *solve(mdp, paid, gamma), 4))
    grids.draw(figure, f"Value iteration for the robot, at γ = {gamma:g} and slip {slip:g}", panels)


def gym(
    mdp: Any,
    figure: Figure,
    env: str = "FrozenLake-v1",
    gamma: float = 0.99,
    slippery: bool | None = None,
    **options: Any,
) -> None:
    """Solve FrozenLake, Taxi or CliffWalking from its own model."""
    game = shared.make(env, slippery)
    world, limit = mdp.from_gym(game), (game.spec and game.spec.max_episode_steps) or 1000
    V, policy = solve(mdp, world, gamma, **options)
    if world.cells is not None:
        title = f"Optimal values and moves, at γ = {gamma:g}"
        grids.draw(figure, title, [show(env, world, V, policy, 4)])
    if len(V) <= 16:
        actions = range(policy.shape[1]) if world.cells is None else world.moves
        print(f"  q*, for the actions {', '.join(map(str, actions))}:")
        for s, q in enumerate(mdp.action_values(world, V, gamma)):
            print(f"  {s:4}", *(f"{x:z7.4f}" for x in q))
    score = shared.number(world.start @ mdp.evaluate_policy(world, policy, 1, horizon=limit))
    best = shared.number(world.start @ mdp.value_iteration(world, 1, horizon=limit)[0])
    print(f"  v*(start) = {world.start @ V:.5g}")
    print(f"  mean score within {limit} steps: {score}; no policy beats {best}")


def own_map(
    mdp: Any,
    figure: Figure,
    file: str,
    gamma: float = 0.9,
    slip: float = 0.0,
    step_reward: float = 0.0,
    **options: Any,
) -> None:
    """A grid of your own, from FILE."""
    world = mdp.from_map(file, slip, step_reward)
    V, policy = solve(mdp, world, gamma, **options)
    panel = show(f"slip {slip:g}, step reward {step_reward:g}", world, V, policy)
    grids.draw(figure, f"The best moves from every cell, at γ = {gamma:g}", [panel])


def main(mdp: Any, parser: terminal.Parser) -> None:
    add = parser.add_argument
    add("--gamma", type=float, metavar="X", help="the discount (0.9; gym 0.99)")
    add("--sweeps", type=terminal.whole, metavar="N", help="robot: show this many early sweeps")
    add("--in-place", action="store_const", const=True, help="robot: sweep in place")
    add("--theta", type=float, metavar="X", help="sweeps: the stopping threshold (1e-4)")
    add("--constant", type=float, metavar="X", help="constant: what to add (1)")
    add("--env", metavar="NAME", help="gym: a name, an id or module:Id (FrozenLake)")
    demos: list[shared.Demo] = [grid, sweeps, constant, robot, gym, own_map]
    flags = shared.parse(parser, demos, "grid, robot and gym; to watch, robot")
    if "demo" not in flags:
        demos = [robot] if flags.keys() & {"watch", "gif"} else [grid, robot, gym]
    shared.run(parser, mdp, demos, flags, solve)
