"""Stable-Baselines3 with the settings of its zoo, reporting as this project's scripts do.

The agent is scored every 2,048 steps, and stops when it first reaches the task's goal. Those checks
are not charged to it, except for the last, which is its closing score. On Pong only speed is
measured, so learning starts at once and not after the zoo's 100,000 random steps.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import stable_baselines3
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

TASKS = {  # the id, the goal, and a first score at which a check is given up
    "CartPole": ("CartPole-v1", 475, 300),
    "Pendulum": ("Pendulum-v1", -200, -500),
    "LunarLander": ("LunarLander-v3", 200, 50),
}
# fmt: off
ZOO = {  # environments, steps, and keywords
    ("dqn", "CartPole"): (1, 50_000, dict(
        learning_rate=2.3e-3, batch_size=64, buffer_size=100_000, learning_starts=1000,
        target_update_interval=10, train_freq=256, gradient_steps=128, exploration_fraction=0.16,
        exploration_final_eps=0.04, policy_kwargs={"net_arch": [256, 256]})),
    ("dqn", "LunarLander"): (1, 100_000, dict(
        learning_rate=6.3e-4, batch_size=128, buffer_size=50_000, learning_starts=0,
        target_update_interval=250, train_freq=4, gradient_steps=-1, exploration_fraction=0.12,
        exploration_final_eps=0.1, policy_kwargs={"net_arch": [256, 256]})),
    ("dqn", "Pong"): (1, 0, dict(
        buffer_size=100_000, target_update_interval=1000, exploration_final_eps=0.01)),
    ("a2c", "CartPole"): (8, 500_000, {}),
    ("a2c", "Pong"): (16, 0, dict(ent_coef=0.01, vf_coef=0.25)),
    ("trpo", "CartPole"): (2, 100_000, dict(
        n_steps=512, batch_size=512, cg_damping=1e-3, gae_lambda=0.98, learning_rate=1e-3,
        n_critic_updates=20)),
    ("ppo", "CartPole"): (8, 100_000, dict(
        n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left)),
    ("ppo", "Pendulum"): (4, 100_000, dict(
        n_steps=1024, gae_lambda=0.95, gamma=0.9, n_epochs=10, learning_rate=1e-3, use_sde=True,
        sde_sample_freq=4)),
    ("ppo", "LunarLander"): (16, 1_000_000, dict(
        n_steps=1024, batch_size=64, gae_lambda=0.98, gamma=0.999, n_epochs=4, ent_coef=0.01)),
}
# fmt: on


class Checks(BaseCallback):
    def __init__(self, task, seed):
        super().__init__()
        name, self.goal, self.hopeless = TASKS[task]
        self.env, self.scores, self.seconds, self.last = gym.make(name), [], 0.0, 0.0
        self.env.reset(seed=2**31 + seed)

    def check(self, give_up=True):
        started, self.scores = time.perf_counter(), []
        while len(self.scores) < 20:
            observation, score, done = self.env.reset()[0], 0.0, False
            while not done:
                action = self.model.predict(observation, deterministic=True)[0]
                observation, reward, terminated, truncated, _ = self.env.step(action)
                score, done = score + reward, terminated or truncated
            self.scores.append(score)
            if give_up and np.mean(self.scores) < self.hopeless:
                break
        self.last = time.perf_counter() - started
        self.seconds += self.last
        return np.mean(self.scores) >= self.goal

    def _on_step(self):
        return self.num_timesteps % 2048 != 0 or not self.check()


def run(task, method, seed, steps):
    envs, budget, keywords = ZOO[method, task]
    library = __import__("sb3_contrib") if method == "trpo" else stable_baselines3
    if task == "Pong":
        env = VecFrameStack(make_atari_env("ale_py:PongNoFrameskip-v4", envs, seed), 4)
    else:
        env = make_vec_env(TASKS[task][0], envs, seed)
    policy = "CnnPolicy" if task == "Pong" else "MlpPolicy"
    model = getattr(library, method.upper())(policy, env, seed=seed, **keywords)
    started = time.perf_counter()
    if steps:
        model.learn(steps)
        return model, time.perf_counter() - started, 0, [game["r"] for game in model.ep_info_buffer]
    checks = Checks(task, seed)
    model.learn(budget, checks)
    if np.mean(checks.scores) < checks.goal:
        checks.check(give_up=False)
    seconds = time.perf_counter() - started - checks.seconds
    return model, seconds, checks.seconds - checks.last, checks.scores


def at_defaults(task, method, seed, episodes):
    """No setting but the seed, for one minute."""
    env = gym.make(task)
    if isinstance(env.observation_space, gym.spaces.Tuple):
        env = gym.wrappers.FlattenObservation(env)
    env = env if env.spec.max_episode_steps else gym.wrappers.TimeLimit(env, 10_000)
    model = getattr(stable_baselines3, method.upper())("MlpPolicy", env, seed=seed)
    started = time.perf_counter()
    model.learn(1_000_000, lambda *_: time.perf_counter() < started + 60)
    seconds = time.perf_counter() - started
    scores, _ = evaluate_policy(model, env, episodes, return_episode_rewards=True, warn=False)
    return model, seconds, 0, scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="CartPole", help=f"Pong, {', '.join(TASKS)}; or any id")
    parser.add_argument("--defaults", action="store_true", help="for that id, without the zoo")
    parser.add_argument("--episodes", type=int, default=20, help="with --defaults")
    parser.add_argument("--method", choices=["dqn", "a2c", "trpo", "ppo"], default="dqn")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="only time this many; Pong needs it")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    how, amount = (at_defaults, args.episodes) if args.defaults else (run, args.steps)
    model, seconds, uncounted, scores = how(args.env, args.method, args.seed, amount)
    summary = {"steps": model.num_timesteps, "seconds": seconds, "uncounted_seconds": uncounted}
    (args.out / "summary.json").write_text(json.dumps(summary))
    print(f"mean score {np.mean(scores or np.nan):.4f} over {len(scores)} episodes")
