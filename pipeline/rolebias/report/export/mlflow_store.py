"""Opens an MLflow tracking store, without harm to what is there and without showing its credentials."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from rolebias._util import logs
from rolebias._util.environment import with_variables
from rolebias._util.places import write_whole
from rolebias._util.redaction import HIDDEN, public_address
from rolebias.errors import InputError, StorageError, brief
from rolebias.report.export.places import local_file, local_folder

_DATABASE = "mlflow.db"
_SQLITE = "sqlite:///"
_URI = re.compile(r"[a-z][a-z0-9+.-]*://|file:|databricks$", re.IGNORECASE)
_URI_SIGNS = re.compile(r"\?|%[0-9A-Fa-f]{2}")
_SQL = re.compile(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://")
_CREDENTIALS = re.compile(r"://[^:]*:(.*)@|://([^:]*)@|[?&][^=&]*=([^&]*)", re.DOTALL)
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # With MLflow's own number, a mistyped address takes minutes to fail.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
}


class Tracking(NamedTuple):
    client: Any
    address: str
    """Fit to print."""
    artifacts: str | None = None
    """For a local store, where MLflow would otherwise choose the working directory."""


def require_extra() -> None:
    if find_spec("mlflow") is None:
        raise InputError("This export needs MLflow. Install it with: pip install 'rolebias[mlflow]'")


@contextmanager
def tracking(out: str) -> Iterator[Tracking]:
    """`out` is a tracking URI, a folder or a database file. A new local store appears whole or not at all."""
    file = _database_file(out)
    if file and (sign := _URI_SIGNS.search(str(file))):
        raise InputError(f"MLflow would misread the {sign[0]} in {file}. Name another folder.")
    address = f"{_SQLITE}{file}" if file else _shown(out)
    unset = {name: value for name, value in _DEFAULTS.items() if name not in os.environ}
    # The link that MLflow prints to each run holds the URI's password.
    with with_variables(unset | {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}), ExitStack() as stack:
        from mlflow import MlflowClient

        stack.enter_context(logs.silenced("mlflow"))
        try:
            uri = out
            if file:
                place = file if os.path.lexists(file) else stack.enter_context(write_whole(file))
                uri = f"{_SQLITE}{place}"
            if _SQL.match(uri):
                _require_present_schema(uri, address)
            client = MlflowClient(uri)
            client.search_experiments(max_results=1)
        except InputError:
            raise
        except Exception as error:  # of MLflow, SQLAlchemy, a database's driver or an HTTP client
            raise InputError(f"MLflow cannot open {address} ({_cause(error, out)}). Check --out.") from None
        try:
            yield Tracking(client, address, (file.parent / "mlartifacts").as_uri() if file else None)
        except InputError:
            raise
        except Exception as error:
            raise StorageError(
                f"Cannot log to {address} ({_cause(error, out)}). The same command completes the export."
            ) from None


def _database_file(out: str) -> Path | None:
    if out.startswith(_SQLITE) and not _URI_SIGNS.search(out):
        return local_file(out.removeprefix(_SQLITE)).absolute()
    if _URI.match(out):
        return None
    if re.match(r"[^/]*:\d+(/|$)", out):
        raise InputError("--out looks like a server's address. Start it with http:// or https://.")
    if out.endswith((".db", ".sqlite")):
        return local_file(out).absolute()
    folder = local_folder(out).absolute()
    if not (folder / _DATABASE).exists() and any(folder.glob("*/meta.yaml")):
        raise InputError(
            f"{out} is one of MLflow's old file stores. Name another folder, or set "
            f"MLFLOW_ALLOW_FILE_STORE=true and give --out {folder.as_uri()}"
        )
    return local_file(str(folder / _DATABASE))


def _shown(uri: str) -> str:
    if uri.startswith(("file:", _SQLITE)):
        return uri.partition("?")[0]
    return public_address(uri) or uri.partition(":")[0]


def _require_present_schema(uri: str, address: str) -> None:
    """MLflow would add its tables to any database, and migrate an older one past what its server can read."""
    import sqlalchemy
    from mlflow.store.db.utils import _verify_schema

    engine = sqlalchemy.create_engine(uri)
    try:
        if not (tables := sqlalchemy.inspect(engine).get_table_names()):
            return
        if not {"experiments", "runs", "alembic_version"} <= set(tables):
            raise InputError(f"{address} is a database, but not MLflow's. Name another.")
        _verify_schema(engine)
    finally:
        engine.dispose()


def _cause(error: Exception, uri: str) -> str:
    """Libraries quote the URI, whole or in pieces. A password may have any character in it."""
    text = str(error)
    secrets = {secret for found in _CREDENTIALS.findall(uri) for secret in found}
    # A URI with a bare `/` or `@` in its password is cut there, and the pieces are quoted as a host or port.
    secrets |= {piece for secret in secrets for piece in re.split(r"[/@:#?]", secret) if len(piece) > 2}
    for secret in sorted(filter(None, {*secrets, *map(unquote, secrets)}), key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    return brief(error, text).rstrip(".")
