"""Put this folder on PYTHONPATH. The stand-ins load with `megatron`, after the job's variables are set."""

import sys


class _OnMegatron:
    def find_spec(self, name, path=None, target=None):
        if name.startswith("megatron."):
            sys.meta_path.remove(self)
            import cpu_training

            cpu_training.install()


sys.meta_path.insert(0, _OnMegatron())
