"""The long runs on Atari: python benchmarks/atari.py [CASE ...]"""

import sys

from measure import ROOT, choose, runs

sys.path.insert(0, str(ROOT))
import environments
import nn

GAMES = "Pong Breakout Boxing Seaquest SpaceInvaders Qbert Assault KungFuMaster"


def games():
    """dqn.py on eight games (90 minutes)."""
    for game in GAMES.split():
        runs(f"dqn.py --env {game}", 1, first=100)


def actor_critic():
    """a3c.py on Pong, for four minutes."""
    runs("a3c.py --env Pong --minutes 4", 1, first=100)


def policy_gradient():
    """pg_pong.py, and then with each addition off in turn (40 minutes)."""
    runs("pg_pong.py", 1, first=100)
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
