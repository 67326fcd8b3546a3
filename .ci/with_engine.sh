#!/usr/bin/env bash
# with_engine.sh VERSION COMMAND...: runs a command with that Megatron Bridge and this checkout.
#
# Each file in engines/ becomes an environment under $PERF_RECIPES_ENGINE, without our packages, as
# in a container. They share one PyTorch. Our packages go into a further environment on top.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
export PERF_RECIPES_ENGINE=${PERF_RECIPES_ENGINE:-$root/.tox/megatron-bridge}
export PERF_RECIPES_BRIDGE_VERSION=$1
shift
base=$PERF_RECIPES_ENGINE/base

if [ ! -e "$base/.complete" ]; then
  # PyPI's torch is a CUDA build of several GB, and the engine's own dependencies need a toolchain.
  micromamba create --yes --quiet --prefix "$base" --channel conda-forge \
    python=3.12 pytorch-cpu torchvision pip
  "$base/bin/pip" install --quiet --no-deps triton qwen-vl-utils
  "$base/bin/pip" install --quiet --no-warn-conflicts \
    'transformers>=5.21.1,<5.24' 'peft<=0.21' 'hydra-core<1.4' 'megatron-energon>=7' \
    omegaconf einops rich pyyaml tqdm tensorboard datasets accelerate webdataset requests
  touch "$base/.complete"
fi

for requirements in "$root"/.ci/engines/*.txt; do
  engine=$PERF_RECIPES_ENGINE/$(basename "$requirements" .txt)
  if ! cmp --silent "$requirements" "$engine/requirements.txt"; then
    "$base/bin/python" -m venv --clear --system-site-packages "$engine"
    "$engine/bin/pip" install --quiet --no-deps --requirement "$requirements"
    # PyTorch's own torchrun would start the Python that has no engine.
    printf '#!/bin/sh\nexec "$(dirname "$0")/python" -m torch.distributed.run "$@"\n' >"$engine/bin/torchrun"
    chmod +x "$engine/bin/torchrun"
    cp "$requirements" "$engine/requirements.txt"
  fi
done

ours=$root/.tox/on-engine-${TOX_ENV_NAME:-shell}  # Suites can run at the same time.
packages=lib/python3.12/site-packages
"$base/bin/python" -m venv --system-site-packages "$ours"
echo "$PERF_RECIPES_ENGINE/$PERF_RECIPES_BRIDGE_VERSION/$packages" >"$ours/$packages/engine.pth"
"$ours/bin/pip" install --quiet --no-warn-conflicts pytest pytest-xdist "$root"
PATH=$ours/bin:$PATH exec "$@"
