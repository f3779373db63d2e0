"""What each part of the default model adds, and what fewer labels cost, on the test patients of a finished run.

All but the run's own model are graph networks on frozen features, trained in this process with the run's settings.
"""

import argparse
from dataclasses import replace
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import torch

from mgscale import api, cluster
from mgscale.evaluate import froc
from mgscale.evaluate.bootstrap import Bootstrap, interval
from mgscale.evaluate.headline import spell
from mgscale.evaluate.metrics import evaluate
from mgscale.folders import read_marker
from mgscale.graphstore.store import open_store
from mgscale.models.saved import Member, load_model
from mgscale.predict.calibrating import calibrated
from mgscale.predict.reading import score_views, without_look
from mgscale.predict.stored import read_stored, score_stored
from mgscale.predict.suggestions import doubt
from mgscale.train.feeds import Task
from mgscale.train.roles import assign_roles
from mgscale.train.worker import pretrain_rank, train_rank

CPU = torch.device("cpu")
SHARES = (0.05, 0.1, 0.2, 0.4, 1)
EDGES = {"No edges": [], "With view edges": ["grid", "view"]}
SSL = {"pretrain": {"epochs": 3}}


class Study:
    def __init__(self, run: Path) -> None:
        marker = read_marker(run)
        self.model, self.split = load_model(run / "model"), marker["split"]
        self.store = open_store((run / marker["store"]).resolve())
        self.test = {patient for patient, name in self.split.items() if name == "test"}
        self.pretrained = cache(lambda: pretrain_rank(self.task(**SSL), CPU, None, lambda state: None))

    def task(self, **changes: object) -> Task:
        settings = api.Settings(**changes).over(self.model.card.settings.model_dump())
        key = self.store.graph_key(settings.graph, self.split)
        if key not in self.store.contents.graphs:
            with cluster.session():
                self.store = api.stores.with_graph(self.store, settings, self.split)
        roles = assign_roles(self.store, self.split, settings)
        return Task(self.store, self.store.contents.graphs[key], self.split, roles, settings)

    def trained(self, task: Task, ssl: bool = False):
        network = train_rank(task, self.pretrained() if ssl else None, CPU, None, lambda state: None)[0]
        key = self.store.graph_key(task.settings.graph, self.split)
        return self.alone(network, self.model.card.model_copy(update={"settings": task.settings, "graph": key}))

    def frozen(self):
        """The run's graph network alone, which is the model of `--preset fast`."""
        return self.alone(self.model.network, self.model.card)

    def alone(self, network, card):
        card = card.model_copy(update={"tuned": (False,), "calibration": None})
        model = replace(self.model, card=card, members=(Member(network),), look_backbone=None)
        return calibrated(model, self.store, [self.split])

    def without_and_with_look(self) -> list[np.ndarray]:
        """The run's model, whose pixels are read once."""
        breasts = list(read_stored(self.model, self.store, self.test))
        both = (without_look(breasts), breasts)
        return [self.draws(self.model, [r for views in own for r in score_views(self.model, views)]) for own in both]

    def draws(self, model, results: list | None = None) -> np.ndarray:
        """Lesions found at 1 false mark, image AUC and breast AUC, on the same draws of patients for any model."""
        results = results or list(score_stored(model, self.store, self.test))
        scored, bootstrap = evaluate(results, [], model.card.classes), Bootstrap(r.image.case for r in results)
        found = froc.found_shares(scored.marks, bootstrap)[froc.FALSE_MARKS.index(1)]
        rankings = (scored.rankings[level] for level in ("image", "breast"))
        return np.array([found, *(bootstrap.sweep(r.score, r.positive, r.patient).auc for r in rankings)])


def parts(study: Study) -> None:
    base = study.draws(study.frozen())
    print("| Graph network, grid edges |", " | ".join(spell(interval(row)) for row in base), "|", flush=True)

    def show(name: str, gains: np.ndarray) -> None:
        cells = ("{value:+.3f} ({low:+.3f} to {high:+.3f})".format(**interval(row)) for row in gains)
        print(f"| {name} |", " | ".join(cells), "|", flush=True)

    tuned, whole = study.without_and_with_look()
    show("The whole default model", whole - base)
    show("With the tuned encoder", tuned - base)
    show("The second look, over the tuned encoder", whole - tuned)
    show("With SSL-MG", study.draws(study.trained(study.task(), True)) - base)
    for name, edges in EDGES.items():
        show(name, study.draws(study.trained(study.task(graph={"edges": edges}))) - base)


def curves(study: Study, picture: Path) -> None:
    found: dict[str, list[float]] = {"Random patients": [], "Random patients, SSL-MG": [], "Suggested patients": []}
    everyone, chosen, latest = study.task().roles.patients["train"], [], None
    for share in SHARES:
        task = study.task(split={"label_fraction": share})
        plain = study.frozen() if share == 1 else study.trained(task)
        if latest and share < 1:
            rest = score_stored(latest, study.store, set(everyone) - set(chosen))
            ranked = dict.fromkeys(result.image.patient for result in sorted(rest, key=doubt, reverse=True))
            chosen = [*chosen, *ranked][: len(task.roles.patients["train"])]
            roles = replace(task.roles, patients=task.roles.patients | {"train": [p for p in everyone if p in chosen]})
            latest = study.trained(replace(task, roles=roles))
        else:
            chosen, latest = task.roles.patients["train"], plain
        for name, model in zip(found, (plain, study.trained(task, ssl=True), latest), strict=True):
            figure = interval(study.draws(model)[0])
            found[name].append(figure["value"])
            print(f"{share:.0%}, {name}: {spell(figure)}", flush=True)
    axes = plt.figure(figsize=(5, 3.4), layout="constrained").add_subplot(xscale="log")
    for name, values in found.items():
        axes.plot(SHARES, values, marker="o", label=name)
    axes.set_xticks(SHARES, [f"{share:.0%}" for share in SHARES])
    axes.set(xlabel="Training patients with labels", ylabel="Lesions found at 1 false mark an image")
    axes.minorticks_off()
    axes.legend()
    plt.savefig(picture, dpi=130)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="made with the default preset")
    parser.add_argument("--curves", type=Path, metavar="FILE.png", help="plot the label curves instead")
    options = parser.parse_args()
    curves(Study(options.run), options.curves) if options.curves else parts(Study(options.run))
