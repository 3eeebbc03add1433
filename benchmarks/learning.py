"""What each default learns, seed by seed: python benchmarks/learning.py [CASE ...]"""

import os

from measure import ROOT, choose, median, runs, time_to

QUICK = {  # each command, and the score that the docs give for it
    "dqn.py": 475,
    "dqn.py --plain": 475,
    "dqn.py --double": 475,
    "dqn.py --quantiles 32": 475,
    "dqn.py --memory 5000 --prefill 5000 --lr-end 1": 475,
    "dqn.py --tau 10 --target-every 0 --train-every 1 --prefill 0 --lr-end 1": 475,
    "a3c.py": 475,
    "a3c.py --workers 1": 475,
    "a3c.py --workers 8": 475,
    "a3c.py --plain": 475,
    "policy_search.py --method cem": 475,
    "policy_search.py --method reinforce": 475,
    "policy_search.py": 475,
    "policy_search.py --method one-step-actor-critic": 475,
    "policy_search.py --method trpo": 475,
    "policy_search.py --method ppo": 475,
}


def table(commands, seeds):
    print("| Command | Goal | Seeds that reach it | Worst | Steps |\n" + "|---" * 5 + "|")
    for command, goal in commands.items():
        results = runs(command, seeds, quiet=True)
        scores = [result.score for result in results]
        reached = f"{sum(score >= goal for score in scores)} of {seeds}"
        steps = median(results, "steps")
        print(f"| `{command}` | {goal} | {reached} | {min(scores):g} | {steps:,.0f} |", flush=True)


def cartpole():
    """Every method on CartPole, on 20 seeds (10 minutes)."""
    table(QUICK, 20)


def own():
    """The tasks of own_tasks.py, with no flag but --env, on one seed (5 minutes)."""
    os.environ["PYTHONPATH"] = str(ROOT / "benchmarks")
    for task in "Boiler", "Worm", "ThreeInARow", "OddCartPole":
        for script in "dqn.py", "a3c.py", "policy_search.py --method ppo":
            runs(f"{script} --env own_tasks:{task}-v0 --episodes 100", 1)


def race(script, method, task, goal, seeds):
    stop = "" if task == "CartPole" else f"--stop-at {goal}"  # the peer stops there too
    ours = runs(f"{script} --env {task} {stop}", seeds)
    theirs = runs(f"benchmarks/peer.py --method {method} --env {task}", seeds)
    ratio = time_to(goal, theirs) / time_to(goal, ours)
    print(f"{method} on {task}: {goal} comes {ratio:.1f}x sooner\n")


def peers():
    """From launch to a score, beside Stable-Baselines3 (5 minutes)."""
    race("dqn.py", "dqn", "CartPole", 475, 3)
    race("a3c.py", "a2c", "CartPole", 475, 3)
    race("policy_search.py --method trpo", "trpo", "CartPole", 475, 3)
    race("policy_search.py --method ppo", "ppo", "CartPole", 475, 3)
    race("policy_search.py --method ppo", "ppo", "Pendulum", -200, 3)


def lander():
    """LunarLander, beside Stable-Baselines3 (30 minutes)."""
    race("dqn.py", "dqn", "LunarLander", 200, 3)
    race("policy_search.py --method ppo", "ppo", "LunarLander", 200, 3)


if __name__ == "__main__":
    choose(cartpole, own, peers, lander)
