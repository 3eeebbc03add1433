"""Wall-clock time to a score for dqn.py: python benchmarks/deep_q.py [CASE ...]

The seeds start at 1000. Presets are tuned on lower ones only.
"""

from measure import busy_core, choose, launch, median, report, time_to

VARIANTS = {
    "Double DQN": "--double",
    "QR-DQN": "--quantiles 8",
    "handbook 5.3": "--tau 10 --target-every 0 --train-every 1 --prefill 0",
}
PAPER = "--size 84 --conv 32:8:4,64:4:2,64:3:1 --hidden 512 --train-every 4 --envs 1 --prefill 100"


def runs(flags, seeds, script="dqn.py"):
    results = [launch(script, *flags.split(), "--seed", 1000 + i) for i in range(seeds)]
    report(f"{script} {flags}".strip(), results)
    return results


def cartpole():
    """The default run, beside Stable-Baselines3 and on a busy machine (5 minutes)."""
    ours, theirs = runs("", 10), runs("", 10, "benchmarks/peer.py")
    print(f"475 comes {time_to(475, theirs) / time_to(475, ours):.1f}x sooner")
    with busy_core():
        busy = runs("", 10)
    print(f"with a core busy: {median(busy, 'seconds') / median(ours, 'seconds'):.2f}x the time")


def variants():
    """The other algorithms on CartPole (2 minutes)."""
    for flags in VARIANTS.values():
        runs(flags, 5)


def classic():
    """Acrobot and MountainCar (3 minutes)."""
    for task in ("Acrobot", "MountainCar"):
        runs(f"--env {task}", 5)


def pong():
    """Pong, beside 40,000 steps of Stable-Baselines3, and on its network (20 minutes)."""
    ours, theirs = runs("--env Pong", 3), runs("--env Pong --steps 40000", 1, "benchmarks/peer.py")
    for result in ours:
        steps = result.seconds / theirs[0].seconds * 40_000
        print(f"{result.score} in the time that Stable-Baselines3 takes for {steps:,.0f} steps")
    runs(f"--env Pong {PAPER} --steps 4000 --episodes 1", 1)


def sticky():
    """Pong with sticky actions (10 minutes a seed)."""
    runs("--env ALE/Pong-v5", 2)


if __name__ == "__main__":
    choose(cartpole, variants, classic, pong, sticky)
