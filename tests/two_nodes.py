"""A real Slurm of two nodes. Needs root, and a network namespace that has only loopback."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pytest

import container
from reference import ROOT

NODES = ("127.0.0.1", "127.0.0.2")
CONFIGURATION = """\
ClusterName=lab
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=16817
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.sock,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
TmpFS={folder}/spool-%n
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
ReturnToService=2
KillWait=5
MailProg=/bin/true
GresTypes=gpu
NodeName=DEFAULT CPUs=16 RealMemory=64000 Gres=gpu:8
NodeName=127.0.0.1 NodeHostname=n1 NodeAddr=127.0.0.1 Port=16818
NodeName=127.0.0.2 NodeHostname=n2 NodeAddr=127.0.0.1 Port=16819
PartitionName=gpu Nodes=ALL Default=YES State=UP
"""


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"gave up after {seconds} s"
        time.sleep(0.2)


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


class Slurm:
    def wait_for(self, job_id):
        """Returns the job's record once it has ended."""
        wait_until(lambda: not output_of("squeue", "--noheader", "--jobs", job_id), 900)
        return output_of("scontrol", "show", "job", job_id)


@pytest.fixture(scope="session")
def loopback():
    """Slurm and torch listen on every interface, so there must be no other."""
    links = subprocess.check_output(["ip", "-oneline", "link", "show", "up"], text=True)
    assert links == "", "run these tests through tox, which gives them their own network"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)


@pytest.fixture(scope="session")
def slurm(loopback):
    folder = Path(tempfile.mkdtemp(prefix="slurm"))  # Short, for the sockets' sake.
    folder.chmod(0o755)
    for name in ("state", *(f"spool-{node}" for node in NODES)):
        (folder / name).mkdir()
    for index in range(8):
        (folder / f"gpu{index}").symlink_to("/dev/null")
    (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-7]\n")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    subprocess.run(["mungekey", "--create", f"--keyfile={folder}/munge.key"], check=True)
    munge_files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
    munged = ["munged", "--foreground", "--force"]
    munged += [f"--{option}={folder}/munge.{suffix}" for option, suffix in munge_files.items()]
    daemons = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        try:
            for command in (
                munged,
                ["slurmctld", "-D", "-c"],
                *(["slurmd", "-D", "-N", n] for n in NODES),
            ):
                daemons.append(subprocess.Popen(command, stderr=subprocess.DEVNULL))
                wait_until((folder / "munge.sock").exists, 10)
            wait_until(lambda: output_of("sinfo", "-hN", "-o%t").split() == ["idle", "idle"], 60)
            yield Slurm()
        finally:
            output_of("scancel", "--user=root")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait(30)
            shutil.rmtree(folder)


class Image(NamedTuple):
    path: Path
    mounts: list[str]
    """The options that lend it this machine's programs, the engines and the tests."""
    options: list[str]
    """The words with which a job runs in it, on the engine's Python."""


@pytest.fixture(scope="session")
def thin_image(tmp_path_factory):
    """A real .sif with no programs: it borrows this machine's. It sets NOTE and CPATH."""
    assert shutil.which("apptainer"), "install Apptainer as .ci/run does"
    folder = tmp_path_factory.mktemp("image")
    root, image = folder / "root", folder / "thin.sif"
    for name in ("usr", "etc", "tmp", ".singularity.d/env"):
        (root / name).mkdir(parents=True)
    for name in ("etc/passwd", "etc/group"):
        (root / name).touch()
    for name in ("bin", "lib", "lib64", "sbin"):
        (root / name).symlink_to(f"usr/{name}")
    variables = "export NOTE=of-the-image CPATH=of-the-image\n"
    (root / ".singularity.d/env/91-environment.sh").write_text(variables)
    subprocess.run(["apptainer", "--silent", "build", image, root], check=True)
    engines = Path(os.environ["PERF_RECIPES_ENGINE"])
    borrowed = ("/usr", "/etc/alternatives", "/etc/ld.so.cache", engines, ROOT / "tests")
    mounts = [f"--mount={path}:ro" for path in borrowed]
    python = engines / container.bridge_version() / "bin/python"
    return Image(image, mounts, [f"--container={image}", f"--python={python}", *mounts])
