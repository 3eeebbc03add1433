"""pg_pong.py and policy_search.py: python benchmarks/policies.py [CASE ...]"""

import sys

from measure import ROOT, choose, runs, time_to

sys.path.insert(0, str(ROOT))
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


def pong():
    """The default run (20 minutes)."""
    runs("pg_pong.py --episodes 30", 3, first=7000)


def sticky():
    """The original's game, Pong-v0 (25 minutes)."""
    runs("pg_pong.py --env Pong-v0 --episodes 20", 1, first=7000)


if __name__ == "__main__":
    choose(ladder, trpo, pong, sticky)
