"""Wall-clock time to a score for dqn.py: python benchmarks/deep_q.py [CASE ...]"""

import subprocess
import sys

from measure import ROOT, busy_core, choose, median, runs, time_to

VARIANTS = {
    "Double DQN": "--double",
    "QR-DQN": "--quantiles 32",
    "handbook 5.3": "--tau 10 --target-every 0 --train-every 1 --prefill 0",
}


def cartpole():
    """The default run, beside Stable-Baselines3 and on a busy machine (10 minutes)."""
    ours, theirs = runs("dqn.py", 10), runs("benchmarks/peer.py", 10)
    print(f"475 comes {time_to(475, theirs) / time_to(475, ours):.1f}x sooner")
    with busy_core():
        busy = runs("dqn.py", 10)
    print(f"with a core busy: {median(busy, 'seconds') / median(ours, 'seconds'):.2f}x the time")


def variants():
    """The other algorithms on CartPole (2 minutes)."""
    for flags in VARIANTS.values():
        runs(f"dqn.py {flags}", 5, first=2000)


def classic():
    """Acrobot and MountainCar (3 minutes)."""
    for task in ("Acrobot", "MountainCar"):
        runs(f"dqn.py --env {task}", 5)


def pong():
    """Pong, beside 40,000 steps of Stable-Baselines3 (25 minutes)."""
    ours = runs("dqn.py --env Pong", 3, first=3000)
    theirs = runs("benchmarks/peer.py --env Pong --steps 40000", 1)
    for result in ours:
        steps = result.seconds / theirs[0].seconds * 40_000
        print(f"{result.score} in the time that Stable-Baselines3 takes for {steps:,.0f} steps")


def sticky():
    """Pong with sticky actions (10 minutes)."""
    runs("dqn.py --env ALE/Pong-v5", 1)


def breakout():
    """Breakout (30 minutes)."""
    runs("dqn.py --env Breakout --episodes 20", 3, first=3000)


def best():
    """The longer Breakout run, which made the shipped agent (35 minutes)."""
    runs("dqn.py --env Breakout --steps 1.5e6 --memory 2e5 --episodes 30", 1, first=2000)


def untuned():
    """The Atari preset on three games that it was not tuned on, beside random play (20 minutes)."""
    games = "Boxing", "Seaquest", "SpaceInvaders"
    flags = "--sweep", f"env={','.join(games)}", "--seed", "1000"
    subprocess.run([sys.executable, ROOT / "dqn.py", *flags], check=True)
    for game in games:
        command = [sys.executable, ROOT / "environments.py", game, "--episodes", "10"]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    choose(cartpole, variants, classic, pong, sticky, breakout, best, untuned)
