"""The long runs on Atari: python benchmarks/atari.py [CASE ...]

Finished runs of `games` and `actor_critic` are kept in runs/benchmarks/, and are not made again.
published.csv has the scores of Dopamine's baselines (Castro and others, 2018), with sticky actions.
"""

import csv
import statistics
import sys

import numpy as np
from matplotlib.figure import Figure
from measure import ROOT, RUNS, choose, kept, runs

sys.path.insert(0, str(ROOT))
import environments
from applied.games import Checked
from experiment import plots

with (ROOT / "benchmarks" / "published.csv").open() as file:
    PUBLISHED = {
        row.pop("game"): {name: float(x) for name, x in row.items()} for row in csv.DictReader(file)
    }
STEPS = {"500k": 5e5, "1M": 1e6, "2.5M": 2.5e6, "5M": 5e6}


def against_published(script):
    """Print each game's score and share, and return the runs."""
    results, shares = {}, []
    print("| Game | Score | Their DQN | Their Rainbow | Share | Minutes |\n" + "|---" * 6 + "|")
    for game, theirs in PUBLISHED.items():
        results[game] = result = kept(f"{script} --env {game} --seed 303")
        shares.append((result.score - theirs["random"]) / (theirs["dqn_5M"] - theirs["random"]))
        scores = (f"{x:,.1f}" for x in (result.score, theirs["dqn_5M"], theirs["rainbow_5M"]))
        cells = game, *scores, f"{shares[-1]:.2f}", f"{result.processor_seconds / 60:.0f}"
        print("|", " | ".join(cells), "|", flush=True)
    print(f"median share {statistics.median(shares):.2f}")
    return results


def draw(script, results, path):
    """Our training games beside theirs, a panel for each game."""
    figure = Figure(figsize=(11, 5.2), layout="constrained")
    for axes, (game, result) in zip(figure.subplots(2, 4).flat, results.items(), strict=True):
        steps, _, scores = np.loadtxt(
            RUNS / result.folder / "scores.csv", delimiter=",", skiprows=1
        ).T
        axes.plot(steps, plots.recent_mean(scores)[0], color=plots.BLUE, label=script)
        for name, colour in ("DQN", plots.ORANGE), ("Rainbow", "grey"):
            theirs = [PUBLISHED[game][f"{name.lower()}_{x}"] for x in STEPS]
            axes.plot(STEPS.values(), theirs, "o--", color=colour, label=f"Dopamine's {name}")
        axes.set(title=game, xscale="log", xlim=(3e4, 6e6))
        plots.label_steps(axes)
    figure.supylabel("score of training games", size="medium")
    figure.legend(handles=figure.axes[0].lines, loc="outside lower center", ncols=3)
    figure.savefig(path, dpi=90)
    print(f"the curves are in {path}")


def games():
    """dqn.py on eight games (2 hours)."""
    draw("dqn.py", against_published("dqn.py"), RUNS / "atari-dqn.png")


def actor_critic():
    """a3c.py on the same games (3 hours)."""
    draw("a3c.py", against_published("a3c.py"), RUNS / "atari-a3c.png")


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
