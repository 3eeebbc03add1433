"""Gymnasium's stock tasks by three learners, with no flag but --env.

    python benchmarks/stock.py [--seeds N] [--peer N] [--flags=FLAGS] [NAME ...]

A NAME is a task or a learner. Finished runs are kept in runs/benchmarks/, so the table can be made
in pieces: delete that folder after a change to the code. A seed takes 15 to 30 processor minutes.
"""

import argparse

from measure import kept, median

# The goal, and the games that it takes to tell whether an agent has reached it.
TASKS = {
    "CartPole-v1": (475, 20),
    "Acrobot-v1": (-100, 50),
    "MountainCar-v0": (-120, 50),
    "MountainCarContinuous-v0": (90, 20),
    "Pendulum-v1": (-200, 50),
    "LunarLander-v3": (200, 30),
    "LunarLanderContinuous-v3": (200, 30),
    "Taxi-v4": (7, 200),
    "FrozenLake8x8-v1": (0.8, 500),
    # The next two goals are 95% of the way from random play to the optimum.
    "FrozenLake-v1": (0.707, 2000),
    "Blackjack-v1": (-0.061, 20_000),
    "CliffWalking-v1": (-20, 5),  # stricter, since random play is so poor here: the optimum is -13
}
LEARNERS = {"dqn": "dqn.py", "ppo": "policy_search.py --method ppo", "a3c": "a3c.py"}
PEER = "benchmarks/peer.py --defaults --method ppo"


def cell(task, command, seeds, flags=""):
    if command == "dqn.py" and ("Continuous" in task or "Pendulum" in task):
        return ""
    goal, games = TASKS[task]
    results = [
        kept(f"{command} --env {task} --episodes {games} --seed {seed} {flags}".strip())
        for seed in range(7000, 7000 + seeds)
    ]
    passed = sum(result.score >= goal for result in results)
    cost = f"{median(results, 'steps') / 1000:.0f}k, {median(results, 'processor_seconds'):.0f} s"
    return f"{passed} of {len(results)}: {median(results, 'score'):.3g}; {cost}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*TASKS, *LEARNERS], metavar="NAME")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--peer", type=int, default=0, help="seeds of Stable-Baselines3's PPO")
    parser.add_argument("--flags", default="", help='for every run, as in --flags="--novelty 0"')
    args = parser.parse_args()
    learners = [name for name in LEARNERS if name in args.names] or list(LEARNERS)
    titles = ["Task", "Goal", *learners, *["SB3's PPO"] * bool(args.peer)]
    print("|", " | ".join(titles), "|\n" + "|---" * len(titles) + "|")
    for task in [name for name in TASKS if name in args.names] or TASKS:
        cells = [cell(task, LEARNERS[name], args.seeds, args.flags) for name in learners]
        cells += [cell(task, PEER, args.peer)] if args.peer else []
        print(f"| {task} | {TASKS[task][0]} |", " | ".join(cells), "|", flush=True)
