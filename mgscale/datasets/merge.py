"""Several sources as one collection: each image once, and each patient under one id."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import combinations

from mgscale.datasets.catalog import Image
from mgscale.datasets.copies import fingerprint
from mgscale.datasets.linking import linked
from mgscale.errors import InputError, UnsuitableImage
from mgscale.files import checksum_path
from mgscale.locations import locate

_MUST_AGREE = ("patient", "study", "side", "view", "spacing_x", "spacing_y", "split")
_UID = re.compile(r"\d+(\.\d+){4,}")
_MOST_COMPARED = 4
_TWO_PEOPLE = "its patient's id is also in another DATA argument that shares no file, so they count as two people"

Patient = tuple[int, str]  # the number of a source, and an id in it


@dataclass(frozen=True)
class Source:
    name: str
    images: list[Image]
    stated: bool  # by a manifest or a data set's tables, which override what headers say


@dataclass(frozen=True)
class _Record:
    source: int
    stated: bool
    image: Image

    @property
    def patient(self) -> Patient:
        return self.source, self.image.patient


def merge(sources: Sequence[Source]) -> list[Image]:
    """Records of one file become one image. So do those of one DICOM instance, whose other files are skipped."""
    if len(sources) == 1 and sources[0].stated:
        return sources[0].images
    records = [_Record(n, source.stated, image) for n, source in enumerate(sources, 1) for image in source.images]
    masks = {lesion.mask for record in records for lesion in record.image.lesions}
    groups = _same_images([record for record in records if record.stated or record.image.path not in masks])
    patients = _patients(groups)
    images = []
    for first, *others in groups:
        image = first.image
        for other in (record for record in others if record.stated):
            image = _joined(image, other.image, [sources[record.source - 1].name for record in (first, other)])
        owner = next((record.patient for record in (first, *others) if record.image.patient), None)
        if owner in patients:
            image = replace(image, patient=patients[owner])
            image = image.noted(_TWO_PEOPLE) if image.patient.endswith(f"@{owner[0]}") else image
        elif owner:
            image = image.skipped(UnsuitableImage("its PatientID is shared by people whom the manifest tells apart"))
        copies = {other.image.path: other.image for other in others if other.image.path != image.path}
        copy = UnsuitableImage("it is a copy of another file")
        images += [image, *(Image(other.name, other.path).skipped(copy) for other in copies.values())]
    return images


def _same_images(records: list[_Record]) -> list[list[_Record]]:
    """In each group, the stated records come first."""
    by_file: dict[str, list[_Record]] = defaultdict(list)
    for record in records:
        by_file[record.image.path].append(record)
    groups, by_instance = [], defaultdict[str, list[list[_Record]]](list)
    for group in by_file.values():
        image = group[0].image
        earlier = by_instance[image.instance] if image.instance and not image.problem else []
        if twin := next((other for other in earlier[-_MOST_COMPARED:] if _are_copies(other, group)), None):
            twin += group
        else:
            groups.append(group)
            earlier.append(group)
    return [sorted(group, key=lambda record: not record.stated) for group in groups]


def _are_copies(ones: list[_Record], others: list[_Record]) -> bool:
    """For files of one SOPInstanceUID, which some anonymisers give to different images."""
    listing, also_listing = ({record.source for record in group if record.stated} for group in (ones, others))
    one, other = ones[0].image, others[0].image
    if listing & also_listing:  # a manifest that lists both means both
        return False
    if not (listing or also_listing) and (one.patient, one.side, one.view) != (other.patient, other.side, other.view):
        return False
    return (
        len({checksum_path(locate(i.path)) for i in (one, other)}) == 1 or fingerprint(one) == fingerprint(other) != ""
    )


def _joined(one: Image, other: Image, sources: list[str]) -> Image:
    """An annotation overrides the lack of one."""
    differing = [key for key in _MUST_AGREE if len({getattr(one, key), getattr(other, key)} - {"", 0}) > 1]
    marks = [Counter((x.kind, x.pathology, x.box) for x in image.lesions) for image in (one, other)]
    if one.annotated and other.annotated and marks[0] != marks[1]:
        differing.append("lesions")
    if differing:
        raise InputError(f"{' and '.join(sources)} disagree on the {', '.join(differing)} of {one.name}. Correct one.")
    empty = {field.name for field in fields(Image) if not getattr(one, field.name)} - {"problem", "failed"}
    return replace(one, **{key: getattr(other, key) for key in empty})


def _patients(groups: list[list[_Record]]) -> dict[Patient, str]:
    """Each patient's id in the collection. One whose id in the headers stands for several people is left out."""
    groups = [[record for record in group if record.image.patient] for group in groups]
    records = [record for group in groups for record in group]
    stated = {record.patient for record in records if record.stated}
    links = list(_links(groups, records))
    claims = defaultdict(set)
    for header, listed in [*links, *(link[::-1] for link in links)]:
        if listed in stated and header not in stated:
            claims[header, listed[0]].add(listed)
    unclear = {header for (header, _), listed in claims.items() if len(listed) > 1}
    everyone = sorted({record.patient for record in records} - unclear, key=lambda p: (p not in stated, p))
    people = linked(everyone, [link for link in links if unclear.isdisjoint(link)])
    namesakes = Counter(name for (_, name), *_ in people)
    names = [name if namesakes[name] == 1 else f"{name}@{source}" for (source, name), *_ in people]
    return {patient: name for person, name in zip(people, names, strict=True) for patient in person}


def _links(groups: list[list[_Record]], records: list[_Record]) -> Iterator[tuple[Patient, Patient]]:
    """Pairs that are one person: by a shared image or DICOM study, or by an id in sources whose shared images agree."""
    agreeing: dict[tuple[int, int], bool] = {}
    for group in groups:
        for one, other in combinations(sorted({record.patient for record in group}), 2):
            yield one, other
            agreeing[one[0], other[0]] = agreeing.get((one[0], other[0]), True) and one[1] == other[1]
    patients = {record.patient for record in records}
    for (one_source, other_source), agree in agreeing.items():
        same_ids = (p for p in patients if agree and p[0] == one_source and (other_source, p[1]) in patients)
        yield from ((patient, (other_source, patient[1])) for patient in same_ids)
    studies: dict[tuple[str, str], Patient] = {}
    for record in records:
        if _UID.fullmatch(record.image.study):
            yield record.patient, studies.setdefault((record.image.study, record.image.patient), record.patient)
