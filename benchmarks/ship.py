"""Put a run's agent into pretrained/, and score it: python benchmarks/ship.py RUN_FOLDER"""

import shutil
import subprocess
import sys
from pathlib import Path

from measure import ROOT

sys.path.insert(0, str(ROOT))
import experiment  # noqa: E402

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    script = experiment.read_summary(folder)["script"]
    saved = experiment.Checkpoint.load(folder, script)
    labels = experiment.task_labels(saved.settings["env"])
    task = labels[-3] if "Atari" in labels else labels[1]  # the name without a protocol or version
    saved.path = experiment.PRETRAINED / f"{Path(script).stem}-{task}.npz"
    saved.arrays = {k: v for k, v in saved.arrays.items() if k.startswith(("weights", "games"))}
    saved.save()
    shutil.copy(folder / "curve.png", saved.path.with_suffix(".png"))
    for env in [task, *([f"ALE/{task}-v5"] if "Atari" in labels else [])]:
        # A seed of its own, so that these are not the games for which the run was chosen.
        flags = "--evaluate", "--env", env, "--seed", "12345", "--episodes", "20"
        subprocess.run([sys.executable, ROOT / script, *flags], check=True)
