#!/usr/bin/env bash
# Installs pyg-lib and DGL, each in an environment of its own, since they need older versions of torch.
set -euo pipefail
peers=${MGSCALE_PEERS:-$(dirname "$0")/.peers}

micromamba create -y -p "$(realpath -m "$peers/pyg")" -c conda-forge \
    python=3.11 'pyg-lib=0.4.0=cpu*' 'pytorch=2.7.1=cpu*' pytorch_geometric
python3 -m venv "$peers/dgl"
"$peers/dgl/bin/pip" install torch==2.2.1 'numpy<2' torchdata==0.7.1 dgl==2.1.0 pandas pydantic pyyaml setuptools
