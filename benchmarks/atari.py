"""The long runs on Atari: python benchmarks/atari.py [CASE ...]"""

import statistics
import sys

from measure import ROOT, choose, runs

sys.path.insert(0, str(ROOT))
import environments
from applied.games import Checked

# Random play, and the DQN of Dopamine's baselines at 5 million steps, with sticky actions.
PUBLISHED = {
    "Pong": (-20.7, 14.3),
    "Breakout": (1.7, 93.4),
    "Boxing": (0.1, 76.0),
    "Seaquest": (68.4, 2273.8),
    "SpaceInvaders": (148.0, 979.3),
    "Qbert": (163.9, 4027.3),
    "Assault": (222.4, 1259.9),
    "KungFuMaster": (258.5, 17122.2),
}


def against_published(command):
    shares = []
    for game, (chance, late) in PUBLISHED.items():
        (result,) = runs(f"{command} --env {game}", 1, first=200)
        shares.append((result.score - chance) / (late - chance))
        print(f"{game}: {shares[-1]:.2f} of their gain at 5M steps\n")
    print(f"median {statistics.median(shares):.2f}")


def games():
    """dqn.py on eight games (90 minutes)."""
    against_published("dqn.py")


def actor_critic():
    """a3c.py on the same games (2 hours)."""
    against_published("a3c.py")


def policy_gradient():
    """pg_pong.py on both its rows, and then with each addition off in turn (an hour)."""
    runs("pg_pong.py", 1, first=200)
    runs("pg_pong.py --env Pong-v0", 1, first=200)
    for off in "", "--gain 1", "--no-ball-only", "--no-trail", "--entropy 0", "--no-baseline":
        runs(f"pg_pong.py --steps 300000 --lr-end 0.75 --episodes 5 {off}", 3, first=1)


def every_game():
    """300 random steps of every game that ALE lists (2 minutes)."""
    environments.look_up("Pong")
    names = [spec.name for spec in environments.gym.registry.values() if spec.namespace == "ALE"]
    working = 0
    for name in names:
        try:
            game = Checked(environments.make(f"ALE/{name}-v5", frames=2))
            game.reset(seed=0)
            for _ in range(300):
                if any(game.step(game.action_space.sample())[2:4]):
                    game.reset()
            working += 1
        except ValueError as error:
            print(f"{name}: {error}")
    print(f"{working} of {len(names)} games work")


if __name__ == "__main__":
    choose(games, actor_critic, policy_gradient, every_game)
