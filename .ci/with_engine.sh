#!/usr/bin/env bash
# Runs a command with Megatron Bridge and this checkout installed.
#
# The engine lives in $PERF_RECIPES_ENGINE, without our packages, as in a container. Ours go into a
# virtual environment on top of it.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
export PERF_RECIPES_ENGINE=${PERF_RECIPES_ENGINE:-$root/.tox/megatron-bridge-0.8.0}
engine=$PERF_RECIPES_ENGINE

if [ ! -e "$engine/.complete" ]; then
  # PyPI's torch is a CUDA build of several GB, and the engine's own dependencies need a toolchain.
  micromamba create --yes --quiet --prefix "$engine" --channel conda-forge \
    python=3.12 pytorch-cpu torchvision pip
  "$engine/bin/pip" install --quiet --no-deps megatron-bridge==0.8.0 megatron-core==0.21.0 triton
  "$engine/bin/pip" install --quiet --no-warn-conflicts \
    'transformers>=5.21.1,<5.24' 'peft<=0.21' 'hydra-core<1.4' 'megatron-energon>=7' \
    omegaconf einops rich pyyaml tqdm tensorboard datasets accelerate webdataset
  touch "$engine/.complete"
fi

ours=$root/.tox/on-engine
"$engine/bin/python" -m venv --system-site-packages "$ours"
"$ours/bin/pip" install --quiet --no-warn-conflicts pytest "$root"
PATH=$ours/bin:$PATH exec "$@"
