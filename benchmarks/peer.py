"""Stable-Baselines3 with the settings of its zoo, reporting as this project's scripts do.

On CartPole the agent is scored every 1,024 steps and stops at its first 475. Those checks are
not charged to it, except for the last, which is its closing score. On Pong only speed is
measured, so learning starts at once and not after the zoo's 100,000 random steps.
"""

import argparse
import json
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import A2C, DQN
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_atari_env, make_vec_env

CARTPOLE = {
    "learning_rate": 2.3e-3,
    "batch_size": 64,
    "buffer_size": 100_000,
    "learning_starts": 1000,
    "target_update_interval": 10,
    "train_freq": 256,
    "gradient_steps": 128,
    "exploration_fraction": 0.16,
    "exploration_final_eps": 0.04,
    "policy_kwargs": {"net_arch": [256, 256]},
}
TRPO_CARTPOLE = {
    "n_steps": 512,
    "batch_size": 512,
    "cg_damping": 1e-3,
    "gae_lambda": 0.98,
    "learning_rate": 1e-3,
    "n_critic_updates": 20,
}
ATARI = {"buffer_size": 100_000, "target_update_interval": 1000, "exploration_final_eps": 0.01}


class Checks(BaseCallback):
    def __init__(self, seed):
        super().__init__()
        self.env, self.scores, self.seconds, self.last = gym.make("CartPole-v1"), [], 0.0, 0.0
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
            if give_up and sum(500 - score for score in self.scores) > 20 * 25:
                break  # 475 is out of reach
        self.last = time.perf_counter() - started
        self.seconds += self.last
        return np.mean(self.scores) >= 475

    def _on_step(self):
        return self.num_timesteps % 1024 != 0 or not self.check()


def cartpole(seed, method, steps):
    if method == "trpo":
        from sb3_contrib import TRPO

        model = TRPO("MlpPolicy", make_vec_env("CartPole-v1", 2, seed), seed=seed, **TRPO_CARTPOLE)
    elif method == "a2c":
        model = A2C("MlpPolicy", make_vec_env("CartPole-v1", 8, seed), seed=seed)
    else:
        model = DQN("MlpPolicy", "CartPole-v1", seed=seed, **CARTPOLE)
    checks, started = Checks(seed), time.perf_counter()
    if steps:
        model.learn(steps)
        return model, time.perf_counter() - started, 0, [game["r"] for game in model.ep_info_buffer]
    model.learn({"dqn": 50_000, "trpo": 100_000, "a2c": 500_000}[method], checks)
    if np.mean(checks.scores) < 475:
        checks.check(give_up=False)
    seconds = time.perf_counter() - started - checks.seconds
    return model, seconds, checks.seconds - checks.last, checks.scores


def pong(seed, method, steps):
    import ale_py
    from stable_baselines3.common.vec_env import VecFrameStack

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", 16 if method == "a2c" else 1, seed), 4)
    if method == "a2c":
        model = A2C("CnnPolicy", env, seed=seed, ent_coef=0.01, vf_coef=0.25)
    else:
        model = DQN("CnnPolicy", env, seed=seed, **ATARI)
    started = time.perf_counter()
    model.learn(steps)
    return model, time.perf_counter() - started, 0, [game["r"] for game in model.ep_info_buffer]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", choices=["CartPole", "Pong"], default="CartPole")
    parser.add_argument("--method", choices=["dqn", "a2c", "trpo"], default="dqn")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, help="only time this many; Pong needs it")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    run = (pong if args.env == "Pong" else cartpole)(args.seed, args.method, args.steps)
    model, seconds, uncounted, scores = run
    summary = {"steps": model.num_timesteps, "seconds": seconds, "uncounted_seconds": uncounted}
    (args.out / "summary.json").write_text(json.dumps(summary))
    print(f"mean score {np.mean(scores or np.nan):.1f} over {len(scores)} episodes")
