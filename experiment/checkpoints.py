"""checkpoint.npz: writing it, and opening every released format (see docs/maintaining.md)."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import nn
from applied import layers, networks
from applied.settings import Settings
from experiment import files
from nn import Array, BadInput

FORMAT = 4


@dataclasses.dataclass
class Checkpoint:
    """All that a run needs to go on. Each group of arrays is saved as `group/0`, `group/1`, ..."""

    path: Path
    script: str
    step: int
    seconds: float
    settings: Settings
    arrays: dict[str, Array]
    format: int = FORMAT

    def save(self) -> None:
        names = "format", "script", "step", "seconds", "settings"
        header = json.dumps({name: getattr(self, name) for name in names}, default=plain)
        contents: Settings = {"header": header, **self.arrays}
        files.replace(self.path, lambda file: np.savez(file, **contents))

    @staticmethod
    def load(path: Path, script: str | None = None) -> Checkpoint:
        path = path / "checkpoint.npz" if path.is_dir() else path
        if not path.is_file():
            raise BadInput(f"there is no checkpoint at {path}: give a run folder")
        try:
            with path.open("rb") as file:
                arrays = dict(np.load(file, allow_pickle=False))
            header = json.loads(arrays.pop("header").item())
            version = int(header["format"])
            saved = Checkpoint(path, **header, arrays=arrays) if version <= FORMAT else None
        except Exception as error:  # a cut file fails in a dozen different ways
            advice = "use another copy"
            raise BadInput(f"{path} is cut, damaged or not a checkpoint: {advice}") from error
        if saved is None:
            raise BadInput(f"{path} has format {version}, and this code {FORMAT}: update the code")
        if script not in (None, saved.script):
            raise BadInput(f"{path} was written by {saved.script}: open it with that script")
        if version == 1:
            saved.settings = settings_of_format_1(saved)
        if version <= 2:
            upgrade_from_format_2(saved)
        if crop := saved.settings.pop("crop", None):  # once a setting, and now part of the protocol
            saved.settings["atari"] = saved.settings.get("atari", {}) | {"crop": crop}
        return saved

    def named(self, group: str) -> dict[str, Array]:
        own = {key: array for key, array in self.arrays.items() if key.startswith(f"{group}/")}
        return {key.removeprefix(f"{group}/"): array for key, array in own.items()}

    def group(self, name: str) -> list[Array]:
        return [self.arrays[f"{name}/{i}"] for i in range(len(self.named(name)))]

    def restore(self, arrays: Sequence[Array], targets: Sequence[Array]) -> None:
        if [np.shape(array) for array in arrays] != [target.shape for target in targets]:
            raise BadInput(f"{self.path} does not fit this network: undo your changes to build")
        for target, array in zip(targets, arrays, strict=True):
            target[...] = array

    def restore_weights(self, net: nn.Sequential) -> None:
        params, *constants = self.group("weights")
        if self.format < FORMAT:
            constants = upgraded_constants(constants, net, self.format)
        self.restore([params, *constants], [net.params, *net.constants])


def plain(value: object) -> object:
    """A NumPy number, or anything else that JSON does not know, as something that it does."""
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def upgrade_from_format_2(saved: Checkpoint) -> None:
    """It always scaled, and its optimizers kept fading sums with a count, where ours keep means."""
    implied = {"sparse" if "trail" in saved.settings else "scale": True, "plain": False}
    saved.settings = implied | saved.settings
    if saved.group("optimizer"):
        squares, count, *momentum = saved.group("optimizer")
        steps = np.log(np.maximum(1 - 0.01 * count, 1e-12)) / np.log(0.99)
        saved.arrays = {k: x for k, x in saved.arrays.items() if not k.startswith("optimizer/")}
        state = [0.01 * squares, steps.round(), *(0.1 * total for total in momentum[:1])]
        saved.arrays |= {f"optimizer/{i}": array for i, array in enumerate(state)}


def settings_of_format_1(saved: Checkpoint) -> Settings:
    """Spell out what format 1 left implied, so that the agent sees and plays as it did."""
    network = dict(conv=[], motion=True, pool=0, normalise=False)
    implied: Settings = {
        "dqn.py": dict(network, dueling=False, shift=0),
        "a3c.py": network,
        "policy_search.py": dict(conv=[], pool=0, normalise=False),
        "pg_pong.py": dict(gain=1.0, ball_only=False, trail=False, entropy=0.0, baseline=False),
    }
    settings = implied.get(saved.script, network) | saved.settings | {"kind": "vector"}
    scaling = [array.shape for array in saved.group("weights")[1:3]]
    if len(set(scaling)) == 2:  # those of Motion
        settings["kind"] = "image"
        if settings["size"] is None and min(scaling[1][:2]) < 16:
            settings["frames"] = settings["frames"] or 1
    name = settings["env"]
    if ":" not in name and "-v" not in name:  # a short name, which only Atari games kept
        settings["sticky"] = 0.0
    game = name.removeprefix("ALE/").split("-")[0].removesuffix("NoFrameskip")
    atari = dict(serve=game == "Breakout", patience=None, epsilon=0)
    crop = {"crop": [34, 194]} if game in ("Pong", "Breakout") and "trail" not in settings else {}
    return dict(settings, atari=atari, **crop)


def upgraded_constants(old: list[Array], net: nn.Sequential, version: int) -> list[Array]:
    """Format 3 did not scale up a separate critic, nor 2 the state numbers. Format 1 scaled no
    outputs at all, and did not bend its large inputs.
    """
    new: list[Array] = []
    for is_critic, branch in enumerate(networks.branches(net)):
        for before, layer in itertools.pairwise([None, *branch.layers]):
            since = 3 if type(before) is layers.OneHot else 4 if is_critic else 2
            if isinstance(layer, layers.Scale) and version < since:
                new += [np.ones_like(layer.constants[0]), np.zeros_like(layer.constants[1])]
            elif isinstance(layer, layers.Units) and version == 1:
                new += [np.array(1.0)]
            elif isinstance(layer, layers.Standardise) and version == 1:
                new, old = [*new, *old[:2], np.array(2.0**30)], old[2:]
            elif layer:
                new, old = new + old[: len(layer.constants)], old[len(layer.constants) :]
    return new
