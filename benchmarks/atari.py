"""The long runs on Atari: python benchmarks/atari.py [CASE ...]"""

import statistics
import sys

from measure import ROOT, choose, runs

sys.path.insert(0, str(ROOT))
import environments
import nn

# Random play, and DQN at 2.5 and 5 million steps in Dopamine's baselines, with sticky actions.
PUBLISHED = {
    "Pong": (-20.7, -4.9, 5.7),
    "Breakout": (1.7, 21.5, 52.9),
    "Boxing": (0.1, 37.3, 71.3),
    "Seaquest": (68.4, 299.6, 465.7),
    "SpaceInvaders": (148.0, 663.3, 796.5),
    "Qbert": (163.9, 1658.4, 3831.2),
    "Assault": (222.4, 988.2, 1226.1),
    "KungFuMaster": (258.5, 15997.8, 17205.3),
}


def against_published(command):
    shares = []
    for game, (chance, early, late) in PUBLISHED.items():
        (result,) = runs(f"{command} --env {game}", 1, first=200)
        shares.append((result.score - chance) / (late - chance))
        print(f"{game}: {shares[-1]:.2f} of their gain at 5M steps; they had {early} at 2.5M\n")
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
            game = nn.Checked(environments.make(f"ALE/{name}-v5", frames=2))
            game.reset(seed=0)
            for _ in range(300):
                if any(game.step(game.random_action())[2:4]):
                    game.reset()
            working += 1
        except ValueError as error:
            print(f"{name}: {error}")
    print(f"{working} of {len(names)} games work")


if __name__ == "__main__":
    choose(games, actor_critic, policy_gradient, every_game)
