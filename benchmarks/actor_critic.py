"""a3c.py: python benchmarks/actor_critic.py [CASE ...]"""

from measure import choose, median, runs, speed, time_to


def cartpole():
    """The default run, beside Stable-Baselines3's A2C (3 minutes)."""
    ours, theirs = runs("a3c.py", 10, first=4000), runs("benchmarks/peer.py --method a2c", 10)
    print(f"475 comes {time_to(475, theirs) / time_to(475, ours):.1f}x sooner")
    ratio = median(theirs, "training_seconds") / median(ours, "training_seconds")
    print(f"without imports, plots and the closing games: {ratio:.1f}x")


def variants():
    """A2C and eight workers, on CartPole (1 minute)."""
    for flags in ("--workers 1", "--workers 8"):
        runs(f"a3c.py {flags}", 5, first=4000)


def pendulum():
    """Continuous actions (1 minute)."""
    runs("a3c.py --env Pendulum", 5)


def scaling():
    """Steps a second on Pong: two workers, one, and Stable-Baselines3's A2C (2 minutes)."""
    two, one = (
        speed(runs(f"a3c.py --env Pong --workers {n} --steps {n * 40_000} --episodes 1", 1))
        for n in (2, 1)
    )
    theirs = speed(runs("benchmarks/peer.py --method a2c --env Pong --steps 16000", 1))
    print(f"two workers: {two / one:.2f}x one, and {two / theirs:.1f}x Stable-Baselines3")


def pong():
    """Pong (20 minutes)."""
    runs("a3c.py --env Pong --workers 2 --episodes 30", 3, first=3000)


def breakout():
    """Breakout (20 minutes)."""
    runs("a3c.py --env Breakout --workers 2 --episodes 20", 1, first=2000)


if __name__ == "__main__":
    choose(cartpole, variants, pendulum, scaling, pong, breakout)
