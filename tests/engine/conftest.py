"""The real Megatron Bridge, on the CPU. A missing engine is a failure here, never a skip."""

import gc
import os
import sys
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"
sys.path.insert(0, str(Path(__file__).parent))

import cpu_engine

cpu_engine.install()
gc.freeze()  # The engine collects often, and each time would walk all that it has imported.
