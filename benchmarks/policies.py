"""pg_pong.py and policy_search.py: python benchmarks/policies.py [CASE ...]"""

import statistics
import sys
import time

import numpy as np
from measure import ROOT, choose, runs, time_to

sys.path.insert(0, str(ROOT))
import environments  # noqa: E402
import policy_search  # noqa: E402


def ladder():
    """Each method on CartPole, and all but one-step on Acrobot (6 minutes)."""
    for method in policy_search.LR:
        runs(f"policy_search.py --method {method}", 5)
        if method != "one-step-actor-critic":
            runs(f"policy_search.py --method {method} --env Acrobot", 5)


def trpo():
    """TRPO on CartPole, beside sb3-contrib (1 minute)."""
    ours, theirs = (
        runs(f"{script} --method trpo", 5) for script in ("policy_search.py", "benchmarks/peer.py")
    )
    print(f"475 comes {time_to(475, theirs) / time_to(475, ours):.1f}x sooner")


def emulator():
    """pg_pong's steps a second, beside Gymnasium's grey Pong under random play (half a minute)."""
    bare, ours, theirs = environments.original("Pong", obs_type="grayscale"), [], []
    for seed in range(3):
        bare.reset(seed=seed)
        started = time.perf_counter()
        for action in np.random.default_rng(seed).integers(2, 4, 6000).tolist():
            if bare.step(action)[2]:
                bare.reset()
        theirs.append(6000 / (time.perf_counter() - started))
        (result,) = runs("pg_pong.py --steps 10000 --episodes 1", 1)
        ours.append(result.steps / result.training_seconds)
    us, them = statistics.median(ours), statistics.median(theirs)
    print(f"pg_pong.py {us:,.0f} steps/s; the bare environment {them:,.0f}; {us / them:.0%}")


def pong():
    """The default run (20 minutes)."""
    runs("pg_pong.py", 3)


def sticky():
    """The original's game, Pong-v0 (25 minutes)."""
    runs("pg_pong.py --env Pong-v0", 1)


if __name__ == "__main__":
    choose(ladder, trpo, emulator, pong, sticky)
