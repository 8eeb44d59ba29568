#!/bin/sh
# The Dockerfile's install steps, for Debian 13. They stand here so that they can be tried without Docker.
# An argument names a backbone whose weights are baked in.
set -eu
apt-get update
DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends ca-certificates g++ python3 python3-dev python3-venv
rm -rf /var/lib/apt/lists/*
python3 -m venv /opt/offnorm
/opt/offnorm/bin/pip install --no-cache-dir uv
/opt/offnorm/bin/uv pip install --no-cache --compile-bytecode --python /opt/offnorm/bin/python \
    --constraint requirements/tfx-1.21.txt . ${EXTRA_PACKAGES:-}
if [ -n "${1:-}" ]; then
    /opt/offnorm/bin/python -I -c '
import sys
from offnorm.backbones import weights
from offnorm.config.reconstructors import BackboneSettings
print(weights.locate(BackboneSettings(name=sys.argv[1])))' "$1"
fi
