"""Build the wheel of every distribution: python .ci/build_wheels.py [FOLDER]"""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "dist"
    plugins = sorted(project.parent for project in ROOT.glob("plugins/*/pyproject.toml"))
    pip_wheel = [sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder]
    environment = {**os.environ, "PERF_RECIPES_RELEASE": "1"}
    projects = [str(project) for project in (ROOT, ROOT / "core", *plugins)]
    sys.exit(subprocess.call([*pip_wheel, *projects], env=environment))
