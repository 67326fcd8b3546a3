"""Kernel libraries that can be imported, and hold whatever `kernel` registers."""

import abc
import contextlib
import functools
import importlib.abc
import importlib.machinery
import types

import torch.distributed as dist


def nothing(*args, **kwargs):
    return None


def no_context(*args, **kwargs):
    return contextlib.nullcontext()


_LIBRARIES = (
    "transformer_engine", "transformer_engine_torch", "fused_weight_gradient_mlp_cuda",
    "mamba_ssm", "causal_conv1d", "fla", "modelopt", "diffusers", "fast_hadamard_transform",
)  # fmt: skip
KERNELS = {}  # By bare name: the engine imports the same one from several submodules.


def kernel(value):
    KERNELS[value.__name__] = value
    return value


class _MissingType(abc.ABCMeta):
    def __getattr__(cls, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _missing(f"{cls.__name__}.{name}")


@functools.cache
def _missing(name):
    """A name that can be imported, subclassed or used to decorate. Once the ranks have met,
    calling it is an error, so that no missing kernel passes for a result."""

    def new(cls, *args, **kwargs):
        if dist.is_initialized():
            raise NotImplementedError(f"cpu_training has no stand-in for {name}")
        is_decorator = len(args) == 1 and not kwargs and callable(args[0])
        return args[0] if is_decorator else object.__new__(cls)

    members = {
        "__new__": new,
        "__init__": nothing,
        "__call__": lambda self, target=None, *args, **kwargs: target,
        "__class_getitem__": classmethod(lambda cls, item: cls),
    }
    return _MissingType(name, (), members)


class _Library(types.ModuleType):
    __version__ = "2.20.0"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        if name in ("pytorch", "common", "recipe", "distributed", "ops", "fp8", "ep"):
            return importlib.import_module(f"{self.__name__}.{name}")
        for key in (f"{self.__name__}.{name}", f"{self.__name__.partition('.')[0]}.{name}", name):
            if key in KERNELS:
                return KERNELS[key]
        return _missing(name)


class KernelLibraries(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in _LIBRARIES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec):
        return _Library(spec.name)

    def exec_module(self, module):
        pass


_PATCHES = {}


def patches(module_name):
    """For the few kernels and devices that are written into the engine's own modules."""
    return lambda patch: _PATCHES.setdefault(module_name, patch)


class Patches(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path=None, target=None):
        if name not in _PATCHES:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            execute(module)
            _PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


# Quantization and communication overlap are off, whatever the config asks for.
KERNELS |= dict.fromkeys(
    ["fp8_autocast", "fp8_model_init", "autocast", "activation_recompute_forward"], no_context
)
KERNELS |= dict.fromkeys(["initialize_ub", "destroy_ub", "ep_finalize", "get_workspace"], nothing)
# ModelOpt's hooks, which do nothing for a model that it has not quantized or distilled.
KERNELS |= dict.fromkeys(
    [
        "get_tensor_shapes_adjust_fn_for_distillation",
        "save_sharded_modelopt_state",
        "save_modelopt_state",
        "restore_modelopt_state",
        "is_quantized",
    ],
    nothing,
)

for _name in ("Float8CurrentScaling", "DelayedScaling", "MXFP8BlockScaling", "NVFP4BlockScaling"):
    kernel(type(_name, (types.SimpleNamespace,), {}))
KERNELS["BatchedLinear"] = None  # Without it, the engine uses PyTorch's batched matmul.
KERNELS["get_cpu_offload_context"] = lambda *args, **kwargs: (contextlib.nullcontext(), None)
KERNELS["FP8GlobalStateManager"] = types.SimpleNamespace(
    is_fp8_enabled=lambda: False,
    reset=nothing,
    quantization_state=types.SimpleNamespace(autocast_depth=0),
)


def mappings():
    return importlib.import_module("megatron.core.tensor_parallel.mappings")
