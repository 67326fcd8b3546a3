"""rank_server.py PORT MODULE...: imports modules once, and forks the ranks of each job.

Importing is most of a tiny job's time. This runs in the engine's Python. It reads a request a line,
and answers with the ranks' exit codes. Jobs meet on the ports from PORT up.
"""

import atexit
import functools
import gc
import importlib.util
import json
import os
import runpy
import signal
import sys
import time
import traceback

WRITER = "megatron.core.dist_checkpointing.strategies.filesystem_async"


def serve(first_port, *modules):
    """Returns only in a rank."""
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for module in modules:
        importlib.import_module(module)
    if "megatron" in sys.modules and importlib.util.find_spec(WRITER):
        # In Bridge 0.6, each job's first save would spawn a Python that imports everything again.
        writer = importlib.import_module(WRITER)
        writer.get_write_results_queue = functools.partial(writer.get_write_results_queue, "fork")
    gc.freeze()  # The engine collects often, and each time would walk all of that.

    for port, line in enumerate(sys.stdin, int(first_port)):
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
        time.sleep(0.02)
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
    code = 0
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        code = stop.code or 0
    except Exception:
        code = traceback.format_exc()
    if isinstance(code, str):
        print(code, file=sys.stderr, flush=True)
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(1 if isinstance(code, str) else code)  # Taking all those modules apart takes a second.


if __name__ == "__main__":
    run_rank(*serve(*sys.argv[1:]))
