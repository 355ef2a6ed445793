"""From a name to the weights that it stands for. Nothing here imports torch."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from allspark_agents.errors import UsageError
from allspark_agents.files import read_limited, user_path
from allspark_agents.model import BEST_ADAPTER_FOLDER, BUNDLED, TRAINED_PLAN_FILE
from allspark_agents.plan import Plan

CONFIG = "config.json"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"

_BUNDLED_FOLDER = Path(__file__).parents[1] / BUNDLED
_MAX_JSON_BYTES = 16 * 2**20
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    base: str
    """A hub id or an absolute folder: the whole model, or the one under the adapter."""
    base_revision: str
    config: dict[str, Any]
    revision: str
    adapter: Path | None = None
    trained_plan: Plan | None = None

    @property
    def context(self) -> int | None:
        """None for a model that states no limit, as recurrent ones do not."""
        config = self.config.get("text_config") or self.config
        stated = (config.get(key) for key in _CONTEXT_KEYS)
        return next((size for size in stated if isinstance(size, int) and size > 0), None)

    def weights_folder(self) -> Path:
        """The base's folder, for a program that reads safetensors itself. It may download them."""
        if Path(self.base).is_dir():
            return Path(self.base)
        from huggingface_hub import snapshot_download

        wanted = ["*.json", "*.py", "*.model", "*.tiktoken", "merges.txt", "model*.safetensors"]
        try:
            return Path(
                snapshot_download(self.base, revision=self.base_revision, allow_patterns=wanted)
            )
        except Exception as error:  # the hub's own errors, its HTTP library's and the disk's
            raise UsageError(f"Cannot download {self.base} ({type(error).__name__}).") from error


def locate(name: str) -> Checkpoint:
    """Look up a hub id, or the folder of a model, an adapter or a training run."""
    folder, commit = _folder_of(name)
    if (folder / ADAPTER_CONFIG).is_file():
        found = _adapted(name, folder)
    else:
        found = _whole(name, folder, commit)
    return replace(found, trained_plan=_trained_plan(folder / TRAINED_PLAN_FILE))


def read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_limited(path, _MAX_JSON_BYTES))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} should hold a JSON object.")
    return content


def _whole(name: str, folder: Path, commit: str | None) -> Checkpoint:
    config = read_object(folder / CONFIG)
    if commit:
        return Checkpoint(name, commit, config, commit)
    weights = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not weights:
        raise UsageError(f"The folder {name} has a {CONFIG} but no weights.")
    digest = _digest([folder / CONFIG, *weights])
    return Checkpoint(str(folder), digest, config, digest)


def _adapted(name: str, folder: Path) -> Checkpoint:
    settings = read_object(folder / ADAPTER_CONFIG)
    base = settings.get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise UsageError(f"The adapter {name} does not name its base model in {ADAPTER_CONFIG}.")
    if not (folder / ADAPTER_WEIGHTS).is_file():
        raise UsageError(f"The adapter {name} has no {ADAPTER_WEIGHTS}.")
    try:
        whole = _whole(base, *_folder_of(base, settings.get("revision")))
    except UsageError as error:
        raise UsageError(f"The adapter {name} needs its base model. {error}") from None
    # peft lists its targets in a new order at each save, so only settings that act are counted.
    acting = [settings.get(key) for key in ("lora_alpha", "alpha_pattern", "use_rslora")]
    digest = _digest([folder / ADAPTER_WEIGHTS], json.dumps(acting, sort_keys=True))
    return replace(whole, adapter=folder, revision=f"{whole.revision}+{digest}")


def _folder_of(name: str, revision: str | None = None) -> tuple[Path, str | None]:
    """The folder that holds a model's settings, and its commit if it came from the hub."""
    path = _BUNDLED_FOLDER if name == BUNDLED else user_path(name)
    if not name.strip() or not path.exists():
        folder = _hub_folder(name, revision)
        return folder, folder.name
    for folder in (path, path / BEST_ADAPTER_FOLDER):
        if (folder / CONFIG).is_file() or (folder / ADAPTER_CONFIG).is_file():
            return folder.resolve(), None
    raise UsageError(
        f"{name} is not a model. Name a folder that holds {CONFIG} or {ADAPTER_CONFIG}, "
        f"or a training run that has saved its {BEST_ADAPTER_FOLDER} folder."
    )


def _hub_folder(name: str, revision: str | None) -> Path:
    """The cached copy if there is one, so that a known model needs no network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, GatedRepoError

    def fetch(file: str) -> Path | None:
        try:
            return Path(hf_hub_download(name, file, revision=revision)).parent
        except EntryNotFoundError:
            return None

    try:
        for file in (ADAPTER_WEIGHTS, CONFIG):
            if isinstance(cached := try_to_load_from_cache(name, file, revision=revision), str):
                return Path(cached).parent
        folder = fetch(CONFIG)
        if not folder and fetch(ADAPTER_CONFIG):
            fetch(TRAINED_PLAN_FILE)
            folder = fetch(ADAPTER_WEIGHTS)
    except GatedRepoError:
        raise UsageError(
            f"The model {name} is gated: accept its terms on the hub and set HF_TOKEN."
        ) from None
    except Exception:  # the hub's own errors, its HTTP library's and the disk's
        folder = None
    if not folder:
        raise UsageError(
            f"Cannot find the model {name!r}: there is no such folder, and the Hugging Face hub "
            "did not supply it. Check the name and the network."
        )
    return folder


def _trained_plan(path: Path) -> Plan | None:
    if not path.is_file():
        return None
    content = read_object(path)
    if content.get("version") != 1:
        raise UsageError(f"{path} has version {content.get('version')!r:.20}; we read version 1.")
    try:
        return Plan.model_validate(content.get("plan"))
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _digest(files: list[Path], settings: str = "") -> str:
    digest = hashlib.sha256(settings.encode())
    for file in files:
        try:
            status = file.stat()
            digest.update(_file_digest(file, (status.st_ino, status.st_size, status.st_ctime_ns)))
        except OSError as error:
            raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    return digest.hexdigest()[:20]


@lru_cache(maxsize=256)
def _file_digest(file: Path, _identity: tuple[int, ...]) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
