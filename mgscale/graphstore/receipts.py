"""Proof of the finished steps of an unfinished job, so that repeating it need not redo them."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from mgscale.files import in_threads, write_text
from mgscale.graphstore.store import RECEIPTS, is_intact, parts_of
from mgscale.locations import Location, files_under
from mgscale.settings import Record

Step = TypeVar("Step", bound=Record)


@dataclass(frozen=True)
class Receipts(Generic[Step]):
    root: Location  # of the store
    job: str  # a relative path that changes with whatever the steps depend on
    kind: type[Step]

    def write(self, name: str, step: Step) -> Step:
        write_text(self.root / RECEIPTS / self.job / f"{name}.json", step.model_dump_json())
        return step

    def read(self) -> dict[str, Step]:
        """By name, in order. One that is damaged, or whose parts are, is left out."""
        folder = self.root / RECEIPTS / self.job

        def checked(name: str) -> Step | None:
            with suppress(ValueError):
                step = self.kind.model_validate_json((folder / name).read_bytes())
                return step if all(is_intact(self.root, part) for part in parts_of(step)) else None
            return None

        names = [name for name in files_under(folder) if name[0] != "."]
        steps = zip(names, in_threads(checked, names), strict=True)
        return {name.removesuffix(".json"): step for name, step in steps if step}
