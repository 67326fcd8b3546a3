"""Job folders train in the engine's own loop, on the CPU, where none of our packages is installed."""

import json
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

import container
from two_nodes import loopback, slurm  # noqa: F401

HERE = Path(__file__).parent
LONGEST_RUN_SECONDS = 400


class Run(NamedTuple):
    exit_codes: list[int]
    log: str

    @property
    def losses(self):
        """By step, of a run that ended well."""
        assert not any(self.exit_codes), self.log[-6000:]
        found = re.findall(r"iteration +(\d+)/.*?lm loss: (\S+)", self.log)
        return {int(step): float(loss) for step, loss in found}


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

    def start(self, folder, *options):
        """Run a job's train.py, with a log where its run.sh would put one."""
        num_gpus = json.loads(Path(folder, "job.json").read_text())["settings"]["cluster"][
            "num_gpus"
        ]
        log = f"logs/node0.{len(list(Path(folder, 'logs').iterdir()))}.log"
        return self.run(folder, "train.py", *options, ranks=1 if options else num_gpus, log=log)


@pytest.fixture(scope="session")
def engine(loopback, tmp_path_factory):  # noqa: F811
    # The libraries read these as they are imported, which here is before any job sets them.
    homes = {name: str(tmp_path_factory.mktemp(name)) for name in ("HF_HOME", "NEMO_HOME")}
    with subprocess.Popen(
        ["python", HERE / "rank_server.py"],
        env=container.environment(container.TRAINING) | homes,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        yield Engine(server)


@pytest.fixture(scope="session")
def data(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    made = engine.run(folder, HERE / "make_data.py")
    assert made.exit_codes == [0], made.log
    return folder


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
