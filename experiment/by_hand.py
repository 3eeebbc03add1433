"""environments.py's command line: play a game by hand, or watch random play."""

import contextlib
from typing import Any

import gymnasium as gym

import environments
from applied.checks import check
from applied.games import Checked
from experiment import playback, screen, terminal
from experiment.scores import closing_line, with_error
from nn import BadInput

KEYS = {  # "" is what happens when no key is down; without it, the game waits for one
    "Pong": {"": 0, "up": 2, "down": 3},
    "MountainCar": {"": 1, "left": 0, "right": 2},
    "CartPole": {"left": 0, "right": 1},
    "FrozenLake": {"left": 0, "down": 1, "right": 2, "up": 3},
}


def main(parser: terminal.Parser) -> None:
    add = parser.add_argument
    add("env", nargs="?", help="an id, module:Id or short name")
    add("--random", action="store_true", help="play at random, not by hand")
    add("--episodes", type=terminal.whole, help="score this many random games, with no window")
    add("--seed", type=terminal.whole, default=0, help="for random play")
    add("--no-slippery", action="store_true", help="for FrozenLake")
    args = parser.parse_args()
    episodes = 3 if args.episodes is None else args.episodes
    check(seed=args.seed, episodes=episodes)
    options: dict[str, Any] = {"is_slippery": False} if args.no_slippery else {}
    env = environments.original(args.env or "CartPole", **options)
    print(f"environment   {environments.labels(env)[0]}")
    print(f"observations  {' '.join(str(env.observation_space).split())}")
    print(f"actions       {env.action_space} {', '.join(environments.action_names(env))}")
    if args.env and not args.random and not args.episodes:
        return play(env)
    can_show = "rgb_array" in env.metadata.get("render_modes", ()) and not args.episodes
    window = screen.Window(playback.frame_rate(env)) if can_show and screen.has_screen() else None
    with playback.drawable(env):
        watch = window and (lambda: window.add(playback.game_picture(env)))
        scores = environments.play_at_random(Checked(env), episodes, args.seed, watch)
    print(f"random play   scores {with_error(scores)}\n{closing_line(scores)}")


def play(env: gym.Env) -> None:
    keys = KEYS.get(environments.labels(env)[1], {})
    if not keys and environments.is_atari(env):  # "upfire" is up and space together
        moves = enumerate(environments.action_names(env))
        keys = {name.replace("fire", "space").replace("noop", ""): a for a, name in moves}
    if not keys:
        raise BadInput(f"keys are set for Atari games and {', '.join(KEYS)}: add --random")
    window = screen.Window(playback.frame_rate(env) if "" in keys else 30, "add --random")
    names = [name for name in ("up", "down", "left", "right", "space") if name in "".join(keys)]
    print(f"keys          {', '.join(names)}; Esc ends")
    score, _ = 0.0, env.reset()
    with contextlib.suppress(KeyboardInterrupt), playback.drawable(env):
        while True:
            window.add(playback.game_picture(env))
            down = window.tapped | window.held if "" in keys else window.tapped
            action = keys.get("".join(name for name in names if name in down), keys.get(""))
            if action is not None:
                _, reward, terminated, truncated, _ = env.step(action)
                score += float(reward)
                if terminated or truncated:
                    print(f"score {score:g}")
                    score, _ = 0.0, env.reset()
