"""make_parquet.py IMAGE: rows.parquet, as a Hugging Face data set holds chats about images."""

import sys
from pathlib import Path

import pyarrow
import pyarrow.parquet

question = [{"type": "image"}, {"type": "text", "text": "the cat"}]
answer = [{"type": "text", "text": "a fox"}]
row = {
    "messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}],
    "images": [{"bytes": Path(sys.argv[1]).read_bytes(), "path": None}],
    "label": True,
}
pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row] * 3), "rows.parquet")
print("RESULT null")
