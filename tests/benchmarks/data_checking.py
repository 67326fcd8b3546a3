"""Time `launch` on 1 GB of chats, and watch its memory: python tests/benchmarks/data_checking.py"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TURNS = [{"role": role, "content": "Some words to learn. " * 25} for role in ("user", "assistant")]
ROW = json.dumps({"messages": TURNS}) + "\n"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "chats.jsonl").open("w") as file:
            file.writelines(ROW for _ in range(10**9 // len(ROW)))
        words = ["llama3_8b_pretrain_8gpu_h100_bf16", "--task", "lora", "--weights", "/weights"]
        words += ["--data", file.name, "--out", f"{folder}/job"]
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, "-m", "perf_recipes_cli", "launch", *words],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        seconds = time.perf_counter() - start
        print(f"launch, 1 GB of chats: {seconds:.1f} s, {usage.ru_maxrss / 1024:.0f} MiB")
