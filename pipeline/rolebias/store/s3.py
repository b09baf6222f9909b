"""S3 URLs, and a connection made from the standard AWS variables."""

import os
import re

from pyarrow import fs

from rolebias._util.redaction import redact
from rolebias.errors import InputError

_CONNECT_SECONDS, _SILENCE_SECONDS, _ATTEMPTS = 10, 30, 5
_KEYS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and the bucket's policy"
_FIXES = {
    "NO_SUCH_BUCKET": "Create the bucket",
    "ACCESS_DENIED": _KEYS,
    "INVALID_ACCESS_KEY_ID": _KEYS,
    "SIGNATURE_DOES_NOT_MATCH": _KEYS,
    "NETWORK_CONNECTION": "Check the server and AWS_ENDPOINT_URL",
}


def parse(url: str) -> str:
    """`bucket/prefix`. No message quotes a URL, which may hold a secret."""
    scheme, _, rest = url.partition("://")
    if "@" in rest or "?" in rest:
        raise InputError(
            "A folder's URL is recorded, so it takes no credentials or options (`@`, `?`). "
            "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL instead."
        )
    if scheme.lower() != "s3":
        raise InputError("The only URL that names a folder is s3://BUCKET/PREFIX. Give one, or a path.")
    bucket, *parts = rest.rstrip("/").split("/")
    if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII) or {"", ".", ".."} & set(parts):
        raise InputError(
            "The URL is not s3://BUCKET/PREFIX, or has an empty, `.` or `..` part. "
            "A server's address goes in AWS_ENDPOINT_URL."
        )
    return "/".join((bucket, *parts))


def connect(root: str) -> fs.FileSystem:
    endpoint = _endpoint()
    if endpoint or os.environ.get("AWS_ACCESS_KEY_ID"):
        # Else the SDK asks the EC2 metadata address for a region and for keys.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    try:
        region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(root.partition("/")[0]))
    except OSError as error:
        raise InputError(
            f"The region of s3://{root} is unknown ({explain(error)[0]}). "
            "Set AWS_REGION, or AWS_ENDPOINT_URL for another server."
        ) from error
    attempts = os.environ.get("AWS_MAX_ATTEMPTS", "")
    return fs.S3FileSystem(
        region=region,
        endpoint_override=endpoint,
        connect_timeout=_CONNECT_SECONDS,
        request_timeout=_SILENCE_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(int(attempts) if attempts.isdecimal() else _ATTEMPTS),
        allow_delayed_open=True,  # a small file is then one request
        tls_ca_file_path=os.environ.get("AWS_CA_BUNDLE"),
    )


def explain(error: OSError) -> tuple[str, str]:
    """The cause, and the fix."""
    cause = redact(" ".join(str(error).split()).rpartition("AWS Error ")[2])
    return cause[:400], _FIXES.get(cause.partition(" ")[0], "Check the server")


def _endpoint() -> str | None:
    for name in ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"):
        if url := os.environ.get(name):
            if not re.fullmatch(r"https?://[^@?\s/][^@?\s]*", url):
                raise InputError(f"{name} must be http(s)://HOST[:PORT], with no credentials in it.")
            return url.rstrip("/")
    return None
