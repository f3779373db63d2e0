"""Training that starts from another model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mgscale.api.models import files_trained_on
from mgscale.errors import InputError
from mgscale.files import checksum_path
from mgscale.graphstore.store import Store
from mgscale.locations import Where, locate
from mgscale.settings import Settings

if TYPE_CHECKING:
    from mgscale.models.saved import Model

_GENTLER = 3  # than training from nothing


@dataclass(frozen=True)
class Start:
    model: "Model"
    checksum: str
    files: dict[str, str]  # as from `files_trained_on`

    @classmethod
    def load(cls, where: Where) -> "Start":
        from mgscale.models.saved import find_model, load_model

        folder = find_model(locate(where))
        return cls(load_model(folder), checksum_path(folder), files_trained_on(locate(where)))

    @property
    def defaults(self) -> dict[str, Any]:
        rates = {name: getattr(Settings(), name).learning_rate / _GENTLER for name in ("train", "tune")}
        return {"graph": self.model.card.settings.graph} | {name: {"learning_rate": r} for name, r in rates.items()}

    def refuse_misfit(self, store: Store, settings: Settings, splits: list[dict[str, str]]) -> None:
        import safetensors.numpy

        if {self.model.card.settings.train.network, settings.train.network} != {"residual"}:
            raise InputError("--from adapts only the residual network of the presets `default` and `fast`.")
        same_mode = self.model.card.settings.ingest.mode == settings.ingest.mode
        encoder = store.verified(store.contents.encoder).read_bytes()
        if not same_mode or encoder != safetensors.numpy.save(self.model.encoder_weights):
            raise InputError(f"{store.root} was made with another encoder than the model's. Ingest with the model's.")
        seen = [
            (e.image.patient, self.files[e.checksum]) for e in store.entries if e.tiles and e.checksum in self.files
        ]
        if any(split[patient] not in ("train", role) for split in splits for patient, role in seen):
            raise InputError(
                "The model was trained on some of this store's validation or test patients, so their scores would "
                "mean nothing. Remove them, or put them in the split `train`."
            )
