"""Scripts are read as bash reads them. Bash runs only these scripts, whose trainer is a stand-in."""

import os
import re
import subprocess

import pytest

from importing import SMALL
from perf_recipes_megatron.translate.importing.shell import split_commands
from perf_recipes_megatron.translate.importing.variables import environment_of

STAND_IN = """#!/bin/bash
printf '%s\\0' "$@" > arguments
printf '%s\\0' "${A-unset}" "${B-unset}" > variables
"""
SCRIPTS = [
    "train --a 1 \\\n  # --b 2 \\\n  --c 3",
    "train --a 1 \\\n\n  --c 3",
    "train --a 1 # --b 2\n",
    "train --a 1#2 '#b' \\#c",
    "train --a 1 \\\n `# why` \\\n --b 2",
    "train --a 1 > log --b 2 2>&1 --c 3",
    "train --a 1>log --b x>>log --c 3 &>log --d 4 </dev/null --e 5",
    "2>errors train --a 1 <<< text --b 2 >| log",
    "train --a 1 > >(cat - > log) --b 2",
    "true&&train --a 1|cat -n;true --b",
    "train --a 1&\nwait",
    "train --a '>' \"|\" \\; --b 'x;' '2>y'",
    "train --a 1\\\n2 --b \"x\\\ny\" --c 'x\\\ny'",
    "train --a \"\\$x \\\" \\\\ \\n\" --b '' --c a\\ b 'it'\\''s' '$x'",
    'train --pipeline-model-parallel-layout "Et|tL"|cat',
    "cat > notes <<'END'\nexport A=1\nit's $5\nEND\ntrain --a 1",
    "A=1\nB=2 train --a",
    "A=1\nexport A B=2\nB=3\ntrain --a",
    "export A=1 B=2\nunset A\ntrain --a\nexport A=3",
    "set -ea\nA=1\nset +a\nB=2\ntrain --a",
    "declare -x A='1 2'\nB=2 true\ntrain --a",
]


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_command_gets_the_words_and_variables_that_bash_gives_it(tmp_path, script):
    (tmp_path / "train").write_text(STAND_IN)
    (tmp_path / "train").chmod(0o700)
    path = {"PATH": f"{tmp_path}:{os.defpath}"}
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=path, capture_output=True, check=False)

    commands = split_commands(script, re.compile("train"))
    (index,) = [index for index, command in enumerate(commands) if "train" in command.words]
    words = commands[index].words
    start = words.index("train")
    environment, _ = environment_of(commands[:index], words[:start])
    assert words[start + 1 :] == (tmp_path / "arguments").read_text().split("\0")[:-1]
    variables = [environment.get(name, "unset") for name in "AB"]
    assert variables == (tmp_path / "variables").read_text().split("\0")[:-1]


@pytest.mark.parametrize(
    "words",
    [
        "--pipeline-model-parallel-layout Et*3|(tt|)*29,m|L --bf16",
        "--hybrid-layer-pattern=M-|M*/M-",
        "--moe-layer-freq ([0]*3+[1]*58)",
        "--special-tokens <eos> <|end|> --bf16",
    ],
)
def test_what_echo_prints_without_its_quotes_stays_whole(words):
    (command,) = split_commands(f"train {words}", re.compile("train"))
    assert command.words == ["train", *words.split()]


@pytest.mark.parametrize(
    ("start", "answer"),
    [
        ("#SBATCH --nodes=8\nsrun torchrun", "DP=64"),
        ("#SBATCH -N8 --exclusive\nsrun torchrun", "DP=64"),
        ("#SBATCH -N 8\nsrun --nodes 2 torchrun", "DP=16"),
        ("#SBATCH -N 8\nsrun torchrun --nnodes 4", "DP=32"),
        ("#SBATCH -N 1\n##SBATCH -N 8\ntorchrun", "DP=8"),
        ("#SBATCH -N 8\ntorchrun", "give --gpus N"),
        ("#SBATCH -N 2-4\nsrun torchrun", "give --gpus N"),
        ("srun torchrun", "give --gpus N"),
        ("mpirun -np 4 torchrun", "give --gpus N"),
    ],
)
def test_the_nodes_are_those_on_which_torchrun_is_started(cli, tmp_path, start, answer):
    (tmp_path / "run.sh").write_text(f"{start} --nproc-per-node 8 pretrain_gpt.py {SMALL} --bf16")
    assert answer in cli("import", "run.sh", "--gpu", "h100", "--save", "mine.yaml").stderr


@pytest.mark.parametrize(
    ("script", "note"),
    [
        (f"python a.py {SMALL} \\\n# --b\n--c secret \\\n--d", "the run never had --c, --d\n"),
        (f"python a.py {SMALL} \\ \n--c", "the run never had --c\n"),
        (f"python a.py\n{SMALL}", "the later lines are read too"),
        (f"NCCL_DEBUG=INFO\npython a.py {SMALL}", "the run never had NCCL_DEBUG"),
        (f"python a.py {SMALL} --data-path /a_{{0..9}} --save ~/b", "in --data-path, --save;"),
    ],
)
def test_what_bash_would_drop_or_expand_is_named(cli, tmp_path, script, note):
    (tmp_path / "run.sh").write_text(script)
    assert note in cli("import", "run.sh", "--gpu", "h100", "--gpus", 8).stderr
