"""Imports the engine once, which is most of a tiny job's time, and forks the ranks of each job.

Runs in the engine's Python. It reads a request a line, and answers with the ranks' exit codes.
"""

import json
import os
import runpy
import signal
import sys
import time


def serve():
    """Returns only in a rank."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    import megatron.bridge.models.qwen_vl.qwen3_vl_step
    import megatron.bridge.training.finetune
    import megatron.bridge.training.gpt_step  # noqa: F401

    for port, line in enumerate(sys.stdin, 21000):
        request, children = json.loads(line), []
        for rank in range(request["ranks"]):
            if not (child := os.fork()):
                return request, rank, port
            children.append(child)
        print(json.dumps(wait_for(children, request["seconds"])), file=answers, flush=True)
    sys.exit()


def wait_for(children, seconds):
    """As a launcher does, it ends all ranks once one has failed."""
    codes, deadline = {}, time.monotonic() + seconds
    while running := [child for child in children if child not in codes]:
        for child in running:
            if any(codes.values()) or time.monotonic() > deadline:
                os.kill(child, signal.SIGKILL)
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                codes[child] = os.waitstatus_to_exitcode(status)
        time.sleep(0.05)
    return [codes[child] for child in children]


def run_rank(request, rank, port):
    log = os.open(request["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout.reconfigure(line_buffering=True)
    place = {"RANK": rank, "LOCAL_RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    place |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), request["ranks"])
    os.environ.update({name: str(value) for name, value in place.items()})
    os.chdir(request["folder"])
    sys.path[0], sys.argv = request["folder"], request["command"]
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    run_rank(*serve())
