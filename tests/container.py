"""The engine's own Python, which stands for a stock container: it has none of our packages."""

import json
import os
from pathlib import Path

from reference import ROOT

AWKWARD_TEXT = 'it\'s "$(touch pwned)" `touch pwned` 100%j \\n #x'
RECORDING = ROOT / "tests/rank_stand_in"
TRAINING = ROOT / "tests/train/stand_ins"


def bridge_version():
    return os.environ["PERF_RECIPES_BRIDGE_VERSION"]


def environment(stand_ins=RECORDING, version=None):
    engine = Path(os.environ["PERF_RECIPES_ENGINE"], version or bridge_version())
    return {
        "PATH": f"{engine / 'bin'}:{os.environ['PATH']}",
        "PYTHONPATH": str(stand_ins),
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
        "HOME": os.environ.get("HOME", "/"),
    }


def ranks_in(folder):
    """What each rank wrote down, in order of rank."""
    records = [json.loads(path.read_text()) for path in folder.glob("rank*.json")]
    return sorted(records, key=lambda record: record["rank"])
