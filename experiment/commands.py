"""What a deep chapter does when it is run: train, sweep, evaluate or play."""

import sys
from typing import Any

import environments
from applied.games import Player
from applied.settings import Chapter, Settings
from experiment import agents, flags, runs, terminal
from experiment.progress import Progress
from experiment.scores import closing_line
from experiment.settings import default_task


def dispatch(chapter: Chapter, parser: terminal.Parser) -> None:
    flags.add_flags(parser, chapter)
    command, given = flags.parse(parser, chapter, sys.argv[1:])
    was_a_sweep = command.resume and (command.resume / "sweep.json").exists()
    if command.sweep or command.seeds or was_a_sweep:
        from experiment import sweeps

        if command.resume:
            sweeps.resume(chapter, parser, command.resume)
        else:
            sweeps.start(chapter, parser, command, given)
    elif command.evaluate or command.play:
        show_agent(chapter, command, given)
    else:
        names = "out", "resume", "minutes", "episodes"
        runs.run(chapter, **{name: getattr(command, name) for name in names}, **given)


def show_agent(chapter: Chapter, command: Any, given: Settings) -> None:
    source = command.evaluate or command.play
    if source is True:  # the flag came with no path
        source = agents.pretrained(chapter, (default_task(chapter) | given)["env"])
    saved, settings = agents.open_run(chapter, source, given)
    runs.seed_globals(seed := settings["seed"])
    env, net = agents.make_agent(chapter, settings, saved)
    if command.play:
        from experiment import playback

        episodes = command.episodes or 1
        scores = playback.record(env, net, chapter.act, command.gif, episodes=episodes, seed=seed)
        print(f"protocol     {environments.protocol(env)}\n{closing_line(scores)}")
        return
    with Progress() as progress:
        agents.describe(env, net, progress)
        player = Player(env, chapter.act)
        scores = agents.closing_games(player, net, seed, progress, command.episodes)
        progress.status = lambda: "scoring random play"
        agents.verdict(scores, player.stuck, agents.random_scores(env), progress)
