"""The files of a hub data set's split.

`datasets` says which files those are, and our own readers read them: its readers turn 007 into 7 and NA
into nothing, and one of them unpickles.
"""

import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_hub import HfApi, constants, hf_hub_download
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError
from huggingface_hub.repocard import metadata_load
from huggingface_hub.utils.tqdm import disable_progress_bars

from rolebias._util.hashing import digest
from rolebias._util.places import cache_folder, write_whole
from rolebias.errors import InputError, ModelError, brief, suggest
from rolebias.hub.downloads import http_status
from rolebias.hub.lock import Wanted, lock_in_force
from rolebias.items.source import HubName, Source

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 30


class _Split(NamedTuple):
    commit: str
    files: list[str]


def hub_files(source: Source, hub: HubName) -> Iterator[tuple[Path, str]]:
    """Each file, downloaded when its turn comes, with its name for messages."""
    constants.HF_HUB_DISABLE_TELEMETRY = True
    lock, wanted = lock_in_force(), Wanted("dataset", *hub, source.config, source.split)
    with _explained(source):
        if lock and lock.offline:
            entry = lock.staged(wanted)
            split = _Split(entry.commit, list(entry.files))
        else:
            split = _locate(source, hub)
        if lock and not lock.offline:
            lock.record(
                wanted, split.commit, {name: _download(hub, split.commit, name) for name in split.files}
            )
    for name in split.files:
        with _explained(source):
            path = _download(hub, split.commit, name)
        yield path, f"{source}/{name}"


def _locate(source: Source, hub: HubName) -> _Split:
    """Remembers the answer, since `datasets` cannot give it offline."""
    key = digest(constants.ENDPOINT, hub, source.config, source.split).hex()
    note = cache_folder() / "hub-splits" / key
    try:
        about = HfApi().dataset_info(hub.repository, revision=hub.revision, timeout=_TIMEOUT_SECONDS)
    except Exception as error:
        if http_status(error) in (401, 403, 404) or not note.exists():
            raise
        split = _Split(*json.loads(note.read_text()))
        log.info("The hub is out of reach, so %s is read from the cache, at %s.", source, split.commit[:8])
        return split
    commit = str(about.sha)
    _check_card(source, hub, commit, {file.rfilename for file in about.siblings or ()})
    split = _Split(commit, _split_files(source, hub, commit))
    with suppress(OSError), write_whole(note) as draft:
        draft.write_text(json.dumps(split))
    return split


def _check_card(source: Source, hub: HubName, commit: str, files: set[str]) -> None:
    """Refuses code, and a card that would send `datasets` to another host."""
    if f"{hub.repository.partition('/')[2]}.py" in files:
        raise InputError(
            f"{source} is built by a script, which is never run. Give a file of its rows instead."
        )
    for name in sorted(files & {"README.md", ".huggingface.yaml"}):
        path = _download(hub, commit, name)
        card = metadata_load(path) if name == "README.md" else yaml.safe_load(path.read_bytes())
        if "://" in str((card or {}).get("configs")):
            raise _elsewhere(source)


def _split_files(source: Source, hub: HubName, commit: str) -> list[str]:
    import datasets

    # Each of these calls a host other than the hub.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity_error()
    name = f"hf://datasets/{hub.repository}"
    # An empty cache, or `datasets` would answer a failure with whichever revision it last saw.
    with tempfile.TemporaryDirectory() as empty:
        module = datasets.load.dataset_module_factory(name, revision=commit, cache_dir=empty)
        offered = module.builder_configs_parameters
        configs = [config.name for config in offered.builder_configs]
        config = _choose(source, "config", source.config, configs, offered.default_config_name)
        builder = datasets.load_dataset_builder(name, config, revision=commit, cache_dir=empty)
    splits: dict[str, Any] = {str(split): files for split, files in builder.config.data_files.items()}
    files = splits[_choose(source, "split", source.split, list(splits), "test")]
    root = f"{name}@{commit}/"
    if not all(file.startswith(root) and ".." not in file.split("/") for file in files):
        raise _elsewhere(source)
    return [file.removeprefix(root) for file in files]


def _choose(source: Source, setting: str, given: str | None, offered: list[str], usual: str | None) -> str:
    if given is not None:
        if given not in offered:
            raise InputError(f"{source} has no {setting} {given!r}. {suggest(given, offered)}")
        return given
    if len(offered) == 1:
        return offered[0]
    if usual is None or usual not in offered:
        raise InputError(f"{source} has several {setting}s. Set `{setting}` to one of: {', '.join(offered)}.")
    log.info("%s has several %ss, of which %r is read.", source, setting, usual)
    return usual


def _download(hub: HubName, commit: str, name: str) -> Path:
    return Path(hf_hub_download(hub.repository, name, repo_type="dataset", revision=commit))


def _elsewhere(source: Source) -> InputError:
    return InputError(f"{source} keeps its files elsewhere. Download them, and give one as `items`.")


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        with disable_progress_bars():
            yield
    except InputError:
        raise
    except ModelError as error:  # the lock's
        raise InputError(str(error)) from error
    except Exception as error:  # the two libraries and their HTTP client share no base class
        raise InputError(f"{source} {_cause(error)}") from error


def _cause(error: Exception) -> str:
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if isinstance(error, GatedRepoError) or isinstance(error.__cause__, GatedRepoError):
        return "is gated. Accept its terms on the hub and set HF_TOKEN."
    if isinstance(error, RevisionNotFoundError):
        return "names a revision that the data set does not have. Check what follows the @."
    if (status := http_status(error)) in (401, 403, 404):
        return f"is not on the hub, or access is refused (HTTP {status}). Check the name and HF_TOKEN."
    if kinds & {"ConnectionError", "TransportError", "LocalEntryNotFoundError"}:
        return (
            "is not in the local cache, and the hub is out of reach or HF_HUB_OFFLINE is set. "
            "Read it once while online, or give a local copy as `items`."
        )
    return f"cannot be read from the hub ({brief(error)}). Try again, or give a local copy as `items`."
