"""MMGCN with 60% of the labels and SSL-MMGCN with 40%, split by tile and by patient, for one recipe."""

import argparse
from pathlib import Path

import numpy as np

from mgscale import api, cluster
from mgscale.evaluate.headline import spell

METHODS = {"MMGCN": (0.6, {"epochs": 0}), "SSL-MMGCN": (0.4, {})}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path, help="made with --preset paper")
    parser.add_argument("recipe", type=Path, help="a settings file")
    parser.add_argument("--out", type=Path, required=True, help="where the four runs go")
    options = parser.parse_args()
    with cluster.session():
        for by in ("tile", "patient"):
            for method, (share, pretrain) in METHODS.items():
                settings = api.load_settings(
                    options.recipe, split={"by": by, "label_fraction": share}, pretrain=pretrain
                )
                run = api.train(options.store, options.out / f"{method}-{by}", settings).parent
                tile = api.evaluate(run)["tile"]
                mean = np.mean([figures["auc"]["value"] for figures in tile["classes"].values() if figures["auc"]])
                print(f"{method}, by {by}: mean class AUC {mean:.3f}; lesion AUC {spell(tile['lesion']['auc'])}")
