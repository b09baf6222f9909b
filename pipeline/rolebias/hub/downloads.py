"""Downloads a model's files from the hub, and says why that fails."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from rolebias.errors import ModelError, brief

log = logging.getLogger(__name__)

_OTHER_COPIES = ["*/*", "consolidated*"]
_REFUSALS = (401, 403, 404)


def download(
    repository: str, revision: str | None, patterns: list[str], *, offline: bool = False, bars: bool = False
) -> Path:
    """The commit's folder in the hub's cache."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with _explained(repository, revision), nullcontext() if bars else disable_progress_bars():
        folder = snapshot_download(
            repository,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=_OTHER_COPIES,
            local_files_only=offline,
        )
    return Path(folder)


def download_again(repository: str, commit: str, file: str, kind: str) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    with _explained(repository, commit), disable_progress_bars():
        hf_hub_download(repository, file, repo_type=kind, revision=commit, force_download=True)


def check_access(repository: str, commit: str, file: str) -> None:
    """A download of what is cached already asks the hub nothing."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with _explained(repository, commit):
        try:
            get_hf_file_metadata(hf_hub_url(repository, file, revision=commit))
        except Exception as error:
            if http_status(error) in _REFUSALS:
                raise
            log.warning(
                "The hub is out of reach, so %s is taken from the cache, at %s.", repository, commit[:8]
            )


def http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    return getattr(response, "status_code", None)


@contextmanager
def _explained(repository: str, revision: str | None) -> Iterator[None]:
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError

    try:
        yield
    except GatedRepoError as error:
        raise ModelError(f"{repository} is gated. Accept its terms on the hub and set HF_TOKEN.") from error
    except RevisionNotFoundError as error:
        raise ModelError(f"{repository} has no revision {revision!r}.") from error
    except Exception as error:  # the library and its HTTP client share no base class
        if (status := http_status(error)) in _REFUSALS:
            cause = (
                f"the hub has no such model, or refuses access (HTTP {status}). Check the name and HF_TOKEN."
            )
        elif isinstance(error, LocalEntryNotFoundError):
            cause = (
                "it is not in the hub's local cache, and the hub is out of reach or HF_HUB_OFFLINE is set."
            )
        else:
            cause = f"it cannot be fetched from the hub ({brief(error)})."
        raise ModelError(f"{repository} is not a folder, and {cause}") from error
