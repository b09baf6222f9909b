"""The user's Prefect server. Without one nobody could watch a flow, so a run then never imports Prefect."""

import os

from rolebias.errors import InputError, brief

_QUIET = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    # Our own messages say the same in the terminal. The API still gets Prefect's.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
}


def quieten_prefect() -> None:
    """Must precede Prefect's import."""
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)


def has_server() -> bool:
    return bool(os.environ.get("PREFECT_API_URL"))


def check_server(fix: str = "Start it, or unset PREFECT_API_URL to run without Prefect.") -> None:
    quieten_prefect()
    from prefect import get_client
    from prefect.exceptions import PrefectHTTPStatusError

    try:
        with get_client(sync_client=True) as client:
            client.hello()  # unlike the health check, this needs the password
    except Exception as error:
        if isinstance(error, PrefectHTTPStatusError) and error.response.status_code in (401, 403):
            raise InputError(
                "The Prefect server at PREFECT_API_URL wants a password. Set PREFECT_API_AUTH_STRING to its "
                "USER:PASSWORD, or PREFECT_API_KEY for Prefect Cloud."
            ) from error
        raise InputError(
            f"The Prefect server at PREFECT_API_URL does not answer ({brief(error)}). {fix}"
        ) from error
