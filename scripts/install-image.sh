#!/bin/sh
# The Dockerfile's install steps. They stand here so that they can be tried without Docker.
# VARIANT is cpu or gpu on Debian 13, or tpu with Python 3.10. An argument names a backbone whose weights are baked in,
# with those of the layout's network.
set -eu
variant=${VARIANT:-cpu}
case "$variant" in
cpu | gpu) pins=requirements/tfx-1.21.txt python_packages="python3 python3-dev python3-venv" ;;
tpu) pins=requirements/tfx-1.16.txt python_packages="" ;;
*) echo "error: VARIANT is $variant; set it to cpu, gpu or tpu." >&2 && exit 1 ;;
esac

install() {
    /opt/offnorm/bin/uv pip install --no-cache --compile-bytecode --python /opt/offnorm/bin/python "$@"
}

apt-get update
# shellcheck disable=SC2086
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates g++ $python_packages
rm -rf /var/lib/apt/lists/*
python3 -m venv /opt/offnorm
/opt/offnorm/bin/pip install --no-cache-dir uv
# shellcheck disable=SC2086
install --constraint "$pins" . ${EXTRA_PACKAGES:-}

if [ "$variant" = gpu ]; then
    install --no-deps --requirement requirements/gpu.txt
    # Each CUDA package has a folder of its own, where TensorFlow does not look.
    nvidia=$(echo /opt/offnorm/lib/python3*/site-packages/nvidia)
    mkdir -p /opt/cuda/lib
    ln -s "$nvidia"/*/lib/*.so* /opt/cuda/lib/
    ln -s "$nvidia/cuda_nvcc" /opt/cuda/nvcc
    ls /opt/cuda/lib/libcudnn.so* /opt/cuda/nvcc/bin/ptxas /opt/cuda/nvcc/nvvm/libdevice # fails if they have moved
elif [ "$variant" = tpu ]; then
    # Both builds are the module `tensorflow`, and TFX asks for the plain one by name.
    /opt/offnorm/bin/uv pip uninstall --python /opt/offnorm/bin/python tensorflow
    install --no-deps --requirement requirements/tpu.txt
fi

if [ -n "${1:-}" ]; then
    /opt/offnorm/bin/python -I -c '
import sys
from offnorm.backbones import weights
from offnorm.config.reconstructors import LAYOUT_MODEL, BackboneSettings
for name in (sys.argv[1], LAYOUT_MODEL):
    print(weights.locate(BackboneSettings(name=name)))' "$1"
fi

# Kubeflow may run a task as any user, who must be able to download the weights that are not baked in.
if [ -n "${HF_HOME:-}" ]; then
    mkdir -p "$HF_HOME"
    chmod -R a+rwX "$HF_HOME"
fi
