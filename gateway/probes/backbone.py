"""Finding a backbone's files, on the hub at a pinned revision or in a folder."""

from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download

from gateway.probes.probe_file import Backbone, file_sha256

FILE_NAMES = ("model.safetensors", "tokenizer.json")


class BackboneError(Exception):
    pass


@dataclass(frozen=True)
class BackboneFiles:
    weights: Path
    tokenizer: Path


def fetch_backbone(backbone: Backbone, folder: Path | None) -> BackboneFiles:
    wanted = f"{' and '.join(FILE_NAMES)} of {backbone.repository} at {backbone.revision}"
    if folder is not None:
        paths = [folder / name for name in FILE_NAMES]
        # Adapters on other weights would give scores that mean nothing.
        if not all(map(Path.is_file, paths)) or file_sha256(paths[0]) != backbone.weights_sha256:
            raise BackboneError(f"{folder} should hold {wanted}")
        return BackboneFiles(*paths)
    try:
        # A commit hash lets the hub's cache answer without any network call.
        downloads = [
            hf_hub_download(backbone.repository, name, revision=backbone.revision)
            for name in FILE_NAMES
        ]
    except Exception as error:
        raise BackboneError(
            f"the download from the hub failed ({type(error).__name__}); "
            f"restore access, or name a folder that holds {wanted}"
        ) from None
    return BackboneFiles(*map(Path, downloads))
