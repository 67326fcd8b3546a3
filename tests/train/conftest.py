"""Job folders train in the engine's own loop, on the CPU, where none of our packages is installed."""

import contextlib
import functools
import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

import container
from answer_losses import by_answer, rows_for
from tiny_models import TINY_MODELS
from two_nodes import loopback, slurm, thin_image  # noqa: F401

HERE = Path(__file__).parent
LONGEST_RUN_SECONDS = 900


_KEEPS_FREED_MEMORY = dict.fromkeys(
    ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"), str(2**30)
)
_ENGINE_MODULES = (
    "megatron.bridge.training.finetune", "megatron.bridge.training.gpt_step",
    "megatron.bridge.models.qwen_vl.qwen3_vl_step", "megatron.bridge.data.packing.offline",
    "megatron.bridge.data.packing.parquet",
)  # fmt: skip


class Run(NamedTuple):
    exit_codes: list[int]
    log: str

    def by_step(self, name):
        """Of a run that ended well."""
        assert not any(self.exit_codes), self.log[-6000:]
        found = re.findall(rf"iteration +(\d+)/.*?\| {name}: +(\S+)", self.log)
        return {int(step): float(value) for step, value in found}

    @property
    def losses(self):
        return self.by_step("lm loss")


class Engine:
    """Talks to a rank_server.py."""

    def __init__(self, server):
        self._server = server

    def run(self, folder, *command, ranks=1, log="run.log"):
        folder = Path(folder).resolve()
        request = {
            "folder": str(folder),
            "command": list(map(str, command)),
            "ranks": ranks,
            "log": str(folder / log),
            "seconds": LONGEST_RUN_SECONDS,
        }
        print(json.dumps(request), file=self._server.stdin, flush=True)
        return Run(json.loads(self._server.stdout.readline()), (folder / log).read_text())

    def start(self, folder, *options, script="train.py"):
        """Run a job's train.py, with a log where its run.sh would put one."""
        cluster = json.loads(Path(folder, "job.json").read_text())["settings"]["cluster"]
        log = f"logs/node0.{len(list(Path(folder, 'logs').iterdir()))}.log"
        ranks = 1 if options else cluster["num_gpus"]
        return self.run(folder, script, *options, ranks=ranks, log=log)

    def record(self, folder):
        """As `start`, under recording.py."""
        return self.start(folder, script=HERE / "recording.py")


@contextlib.contextmanager
def serving(environment, port, modules, tmp_path_factory):
    # The libraries read these as they are imported, which here is before any job sets them.
    homes = {name: str(tmp_path_factory.mktemp(name)) for name in ("HF_HOME", "NEMO_HOME")}
    with subprocess.Popen(
        ["python", HERE / "rank_server.py", str(port), *modules],
        env=environment | homes | _KEEPS_FREED_MEMORY,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        yield Engine(server)


@pytest.fixture(scope="session")
def engines(loopback, tmp_path_factory):  # noqa: F811
    """Gives the engine of a release, which starts when it is first asked for."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def engine_of(release):
            version, port = {"0.8": ("0.8.0", 21000), "0.6": ("0.6.2", 23000)}[release]
            environment = container.environment(container.TRAINING, version)
            return stack.enter_context(
                serving(environment, port, _ENGINE_MODULES, tmp_path_factory)
            )

        yield engine_of


@pytest.fixture(scope="session")
def engine(engines):
    return engines("0.8")


@pytest.fixture(scope="session")
def transformers(tmp_path_factory):
    """Transformers and PEFT, without the stand-ins, some of which they would take for kernels."""
    environment = container.environment() | {"PYTHONPATH": ""}
    kinds = {values["model_type"].removesuffix("_text") for values in TINY_MODELS.values()}
    modules = ["peft", "transformers.models.auto.processing_auto"]
    modules += [f"transformers.models.{kind}.modeling_{kind}" for kind in kinds]
    with serving(environment, 25000, modules, tmp_path_factory) as server:

        def run(script, folder, *arguments):
            """Returns the JSON that the script printed after the word RESULT."""
            Path(folder, "transformers.log").unlink(missing_ok=True)
            done = server.run(folder, HERE / script, *arguments, log="transformers.log")
            assert done.exit_codes == [0], done.log[-4000:]
            return json.loads(done.log.rpartition("RESULT ")[2].splitlines()[0])

        yield run


@pytest.fixture(scope="session")
def data(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    made = engine.run(folder, HERE / "make_data.py")
    assert made.exit_codes == [0], made.log
    return folder


@pytest.fixture(scope="session")
def models(data, transformers, tmp_path_factory):
    """A folder that holds a tiny Hugging Face model of each kind."""
    folder = tmp_path_factory.mktemp("models")
    names = ("vision_start", "vision_end", "image", "video")
    ids = zip(names, json.loads((data / "vision_tokens.json").read_text()), strict=True)
    tokens = {f"{name}_token_id": number for name, number in ids}
    configs = {
        name: values | (tokens if "vision_config" in values else {})
        for name, values in TINY_MODELS.items()
    }
    (folder / "configs.json").write_text(json.dumps(configs))
    transformers("make_models.py", folder, data / "processor")
    return folder


@pytest.fixture(scope="session")
def untrained(transformers, models, data):
    """Gives Transformers' losses for a tiny model."""

    @functools.cache
    def losses(name):
        chats = rows_for(name, data) / "training.jsonl"
        return by_answer(transformers("token_losses.py", models, chats, models / name))

    return losses


@pytest.fixture
def launch(cli, tmp_path):
    def write(*words, out="job"):
        result = cli("launch", *words, "--launcher", "torchrun", "--out", out)
        assert result.exit_code == 0, result.output
        return tmp_path / out

    return write


@pytest.fixture
def run_script():
    """Start a job as a user does: by its run.sh, in a Python that has imported nothing yet."""

    def run(folder, *options, version=None):
        done = subprocess.run(
            [folder / "run.sh", *options],
            env=container.environment(container.TRAINING, version),
            capture_output=True,
            text=True,
            timeout=LONGEST_RUN_SECONDS,
            check=False,
        )
        return Run([done.returncode], done.stdout + done.stderr)

    return run
