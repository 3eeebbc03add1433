"""When a run stops, and which agent it keeps."""

import itertools
import time

import numpy as np
import pytest
from conftest import Counter, cartpole, table

import dqn
import experiment
import nn
from applied.driver import Driver
from applied.games import TimeUp
from applied.judge import Judge, Kept


class Paid(Counter):
    """Games of 50 steps, each of which pays the action."""

    def __init__(self):
        super().__init__(50, ends=True)

    def step(self, action):
        self.reward = action
        return super().step(0)


def drive(weights, net=None, **settings):
    """Give the agent these weights in turn. Its score is 50 times its weight."""
    net, seen = net or table(0), []
    usual = dict(
        steps=40_000,
        minutes=None,
        lr=1,
        lr_end=0,
        stop_at=None,
        stop_games=3,
        start=0,
        seed=0,
        log=None,
    )
    optimizer = nn.SGD(net.params, 7)
    run = Driver(Paid, net, optimizer, lambda net, *_: net.params[0], **usual | settings)

    def loop():
        for weight in weights:
            net.params[:] = weight
            seen.append(optimizer.lr)
            run.tally.steps += 100
            run.tally.scores += [0.0, 0.0]
            yield

    run.run(loop())
    assert optimizer.lr == 7
    return net, run, seen


def test_the_best_agent_is_kept_and_trials_take_their_share():
    net, run, _ = drive([1] * 100 + [3] * 150 + [2] * 150)
    assert (net.params[0], run.judge.kept.latest[0]) == (3, 2)
    assert 0.02 < run.judge.player.steps / 40_000 < 0.08


def test_the_last_agent_gets_a_trial_and_an_agent_that_came_trained_must_be_beaten():
    net = drive([1] * 399 + [4])[0]
    assert net.params[0] == 4
    assert drive([2] * 10, net, steps=1000)[0].params[0] == 4
    assert drive([5] * 10, net, steps=1000)[0].params[0] == 5


def test_stop_at_ends_the_run_with_the_agent_that_earned_it():
    net, run, _ = drive(itertools.chain([1] * 50, itertools.repeat(2)), stop_at=100)
    assert net.params[0] == 2 and 5000 < run.tally.steps < 8000


def test_a_lucky_run_of_games_does_not_reach_a_goal():
    judge, scores = Judge(Paid(), table(0), None, 0, Kept()), itertools.cycle([9, 8, 7, -99])
    judge.score = lambda i: next(scores)
    assert not judge.reaches(5, games=3)


def test_a_brief_good_spell_is_kept_although_it_misses_stop_at():
    assert drive([1] * 100 + [3] * 20 + [0] * 280, stop_at=999)[0].params[0] == 3


def test_the_learning_rate_follows_whichever_limit_ends_the_run(monkeypatch):
    assert drive([1] * 4, steps=400)[2] == pytest.approx([1, 0.75, 0.5, 0.25])
    assert drive([1] * 2, steps=400, start=200, lr_end=0.5)[2] == pytest.approx([0.75, 0.625])
    now = [0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def slowly():
        while True:
            now[0] += 15
            yield 1

    assert drive(slowly(), steps=10**9, minutes=1)[2] == pytest.approx([1, 0.75, 0.5, 0.25])


def test_an_interrupt_leaves_the_best_agent():
    def weights():
        yield from [3] * 200 + [1] * 5
        raise KeyboardInterrupt

    net = table(0)
    with pytest.raises(KeyboardInterrupt):
        drive(weights(), net)
    assert net.params[0] == 3


@pytest.mark.parametrize(("finished", "kept"), [(False, 3), (True, 1)])
def test_with_no_time_for_games_only_a_finished_run_replaces_the_best(finished, kept):
    judge = Judge(Paid(), table(3), lambda net, *_: net.params[0], 0, Kept())
    judge.keep({})
    judge.net.params[:] = 1
    judge.player.game.tally.deadline = 0
    with pytest.raises(TimeUp):
        judge.final(100, finished)
    assert judge.kept.best == [kept]


def test_log_sees_every_game_and_can_stop():
    calls = []
    drive([1] * 9, log=lambda *call, **_: calls.append(call) or len(calls) > 3)
    assert calls == [(0, None), (100, 0), (100, 0), (100, None)]


def test_trials_and_closing_games_and_training_have_different_seeds():
    seeds = []

    class Spy(Counter):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    net = nn.mlp([1, 2])
    dqn.train(Spy, net, steps=3000, prefill=3000, batch=200)
    used = {*seeds} - {None}
    seeds.clear()
    experiment.evaluate(Spy(), net, dqn.act)
    assert len(used) > 10 and used.isdisjoint(seeds) and max(used) < 2**32


def test_a_solved_run_survives_more_training(tmp_path, no_figures):
    solved = experiment.run(dqn, seed=1, out=tmp_path, episodes=5)
    more = dict(
        steps=solved.step + 2500, stop_at=None, lr=9.0, lr_end=1, episodes=5
    )  # this rate ruins it
    again = experiment.run(dqn, resume=tmp_path, **more)
    assert again.eval_scores == solved.eval_scores and np.mean(solved.eval_scores) >= 475
    again.net.params[:] = again.kept.latest
    assert np.mean(experiment.evaluate(cartpole(), again.net, dqn.act, episodes=5)) < 400


def test_a_resumed_run_refills_its_memory_before_it_learns(monkeypatch):
    sizes, sample = [], dqn.Replay.sample
    monkeypatch.setattr(dqn.Replay, "sample", lambda m, *a: sizes.append(m.added) or sample(m, *a))
    scores = dqn.train(Counter, nn.mlp([1, 2]), start=900, steps=1200, memory=600, prefill=9)
    assert min(sizes) >= 598 and len(scores) == 100
