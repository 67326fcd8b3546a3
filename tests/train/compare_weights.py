"""compare_weights.py A B: prints the tensors that differ between two Hugging Face folders."""

import json
import sys
from pathlib import Path

from safetensors.torch import load_file

first, second = (
    {name: t for path in Path(f).glob("model*.safetensors") for name, t in load_file(path).items()}
    for f in sys.argv[1:]
)
both = first.keys() & second.keys()
print(
    "RESULT",
    json.dumps(
        {
            "changed": sorted(n for n in both if not first[n].float().equal(second[n].float())),
            "missing": sorted(first.keys() - both),
            "added": sorted(second.keys() - both),
        }
    ),
)
