"""Put a run's agent into pretrained/, and score it: python benchmarks/ship.py RUN_FOLDER"""

import shutil
import subprocess
import sys
from pathlib import Path

from measure import ROOT

sys.path.insert(0, str(ROOT))
import environments
from experiment.checkpoints import Checkpoint

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    saved = Checkpoint.load(folder)
    task = environments.labels(environments.original(saved.settings["env"]))[1]
    saved.path = ROOT / "pretrained" / f"{Path(saved.script).stem}-{task}.npz"
    saved.arrays = {k: v for k, v in saved.arrays.items() if k.startswith(("weights", "games"))}
    saved.save()
    shutil.copy(folder / "curve.png", saved.path.with_suffix(".png"))
    # A seed of its own, so that these are not the games for which the run was chosen.
    flags = "--evaluate", "--env", task, "--seed", "12345", "--episodes", "20"
    subprocess.run([sys.executable, ROOT / saved.script, *flags], check=True)
