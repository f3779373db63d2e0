"""What a store carries over when its data change, so that splits stay and earlier models still work."""

from collections.abc import Collection, Mapping

from pydantic import TypeAdapter

from mgscale import progress
from mgscale.datasets.splits import Person, cohort, deal
from mgscale.graphstore.store import Contents, Part, Revision, Store, parts_of, put
from mgscale.settings import SplitSettings

_COHORT = TypeAdapter(list[Person])


def revise(old: Store, new: Store, damaged: Collection[Part]) -> Contents:
    """The contents of `new`, with all that still holds of `old`."""
    earlier = [_without(revision, damaged) for revision in old.contents.earlier]
    if old.contents.catalog in damaged:
        return new.contents.model_copy(update={"earlier": tuple(earlier)})
    same_tiles = old.layout == new.layout
    spanning = {} if same_tiles else {key: g for key, g in old.contents.graphs.items() if g.settings.spanning}
    if spanning or old.identity != new.identity:
        people, saved = cohort(old.images), None
        if people != cohort(new.images):
            saved = put(old.root, "cohorts", ".json", lambda path: path.write_bytes(_COHORT.dump_json(people)))
        kept = old.contents.model_copy(update={"graphs": spanning, "earlier": ()}) if spanning else None
        earlier.append(_without(Revision(identity=old.identity, cohort=saved, contents=kept), damaged))
    # No edge depends on a label.
    graphs = old.contents.graphs if same_tiles else {}
    return new.contents.model_copy(update={"earlier": tuple(earlier), "graphs": graphs})


def lasting_split(store: Store, shares: SplitSettings, seed: int, saved: Mapping[str, str]) -> dict[str, str]:
    """Patients keep the split that they have in `saved`, or else that they got when they first had labels."""
    before: dict[str, str] = {}
    for part in filter(None, (revision.cohort for revision in store.contents.earlier)):
        people = _COHORT.validate_json(store.verified(part).read_bytes())
        split = deal(people, shares, seed, before)
        before |= {patient: split[patient] for p in people if p.stratum is not None for patient in p.patients}
    return deal(cohort(store.images), shares, seed, {**before, **saved})


def holding(store: Store, graph_key: str) -> Store:
    """The store as it was when it last had this graph; as it is, if it never had."""
    revisions = (revision.contents for revision in reversed(store.contents.earlier) if revision.contents)
    kept = next((contents for contents in revisions if graph_key in contents.graphs), None)
    return store if kept is None or graph_key in store.contents.graphs else Store(store.root, kept)


def _without(revision: Revision, damaged: Collection[Part]) -> Revision:
    """What is past cannot be made again."""
    if revision.cohort in damaged:
        progress.say("The record of an earlier split is damaged, so a new run may split the patients differently.")
        revision = revision.model_copy(update={"cohort": None})
    if any(part in damaged for part in parts_of(revision.contents)):
        progress.say("The tiles kept for an earlier model with `similar` edges are damaged, and are removed.")
        revision = revision.model_copy(update={"contents": None})
    return revision
