"""Results by lesion type, pathology, view, density and scanner."""

from collections.abc import Callable, Sequence
from typing import Any

from mgscale.datasets.catalog import Lesion
from mgscale.evaluate.bootstrap import Bootstrap, ratio
from mgscale.evaluate.findings import Scored
from mgscale.evaluate.froc import HEADLINE_FALSE_MARKS, Marks
from mgscale.evaluate.privacy import OTHER, shareable_names
from mgscale.evaluate.ranking import Ranking

_OF_LESIONS = {"lesion": "kind", "pathology": "pathology"}
_OF_IMAGES = ("view", "density", "scanner")


def by_group(results: Sequence[Scored], marks: Marks, bootstrap: Bootstrap) -> dict[str, dict[str, Any]]:
    """All groups share one threshold, as they would in use. A field that no image states is left out."""
    threshold = marks.threshold(HEADLINE_FALSE_MARKS)
    counted = marks.score >= threshold
    hits = set(zip(marks.image[counted].tolist(), marks.lesion[counted].tolist(), strict=True))
    false_marks = marks.image[counted & ~marks.hit].tolist()
    images = [result.image for result in results]

    def total(own: Sequence[int]) -> Any:
        return bootstrap.count(bootstrap.index(marks.images[i].case for i in own))[0]

    def figures(members: set[str], wanted: Callable[[Lesion], bool]) -> dict[str, Any]:
        located = [i for i, image in enumerate(marks.images) if image.path in members]
        lesions = [(i, j) for i in located for j, lesion in enumerate(marks.images[i].lesions) if wanted(lesion)]
        read = [result for result in results if result.image.path in members]
        ranking = Ranking.of_malignancy([([result.image], result.p_malignant) for result in read], bootstrap)
        return {
            "patients": len({result.image.case for result in read}),
            "images": len(read),
            "lesions": len(lesions),
            "sensitivity": ratio(total([i for i, j in lesions if (i, j) in hits]), total([i for i, _ in lesions])),
            "false_marks": ratio(total([i for i in false_marks if marks.images[i].path in members]), total(located)),
            "auc": ranking.figures(bootstrap)["auc"],
        }

    def of_lesions(field: str, value: str) -> dict[str, Any]:
        def wanted(lesion: Lesion) -> bool:
            return bool(getattr(lesion, field) == value)

        row = figures({image.path for image in everything if any(map(wanted, image.lesions))}, wanted)
        # Images chosen by their pathology have next to nothing to tell apart.
        return row | {"auc": None} if field == "pathology" else row

    everything = [*images, *marks.images]
    groups = {}
    for title, field in _OF_LESIONS.items():
        values = {getattr(lesion, field) for image in everything for lesion in image.lesions} - {""}
        groups[title] = {value: of_lesions(field, value) for value in sorted(values)}
    for field in _OF_IMAGES:
        names = shareable_names(everything, field)
        groups[field] = {
            name: figures({i.path for i in everything if names.get(getattr(i, field)) == name}, lambda lesion: True)
            for name in sorted(set(names.values()), key=lambda name: (name == OTHER, name))
        }
    return {title: rows for title, rows in groups.items() if rows}
