"""What went wrong with a remote store, in words that say what to do.

A store's error may quote a signed URL or a key, so only known words are repeated.
"""

import re
from collections.abc import Mapping

_REGION = "the bucket is in another region; set AWS_REGION to"
# The first that matches gives the words.
_CAUSES = (
    (r"is wrong; expecting \W+(?:apos;)?([a-z]+(?:-[a-z]+)+-\d)\b", rf"{_REGION} \1"),
    (
        r"redirect without LOCATION|PermanentRedirect|IllegalLocationConstraint|region .* is wrong",
        f"{_REGION} its own",
    ),
    (r"NoSuchBucket|ContainerNotFound", "it does not exist"),
    (r"ExpiredToken", "the credentials have expired"),
    (r"InvalidAccessKeyId", "the store does not know the key in AWS_ACCESS_KEY_ID"),
    (r"SignatureDoesNotMatch", "the secret key is wrong"),
    (r"RequestTimeTooSkewed", "this machine's clock is wrong"),
    (r"\b[345]\d\d [A-Z][a-z]+(?: [A-Z][a-z]+)*", r"\g<0>"),
    (r"dns error", "its host name is not known"),
    (r"(?i)certificate", "its TLS certificate is not trusted"),
    (r"InvalidContentType|corrupt message", "it does not speak TLS; try http://"),
    (r"(?i)Connection ?(refused|reset)", r"connection \1"),
    (r"(?i)timed ?out", "timed out"),
    (r"IncompleteMessage|connection closed|end of file", "it closed the connection"),
    (r"(?i)Content-?Length", "its answers lack a Content-Length"),
    (r"[A-Z][a-z/ -]+(?= \(os error \d+\))", r"\g<0>"),
    (r"error sending request", "no connection, or an answer that is not HTTP"),
)
# With none of these, obstore asks the machine's metadata service. It reads no file in ~/.aws.
_S3_CREDENTIALS = re.compile(r"AWS_(ACCESS_KEY_ID|WEB_IDENTITY_TOKEN_FILE|CONTAINER_|SKIP_SIGN)")


def cause(error: Exception) -> str:
    for pattern, words in _CAUSES:
        if found := re.search(pattern, str(error)):
            return found.expand(words)
    return "an error that is not shown, as it may hold a secret; check the URL and the credentials"


def s3_advice(environment: Mapping[str, str]) -> str:
    """What to add to any cause, because missing credentials mostly look like a timeout."""
    if any(map(_S3_CREDENTIALS.match, environment)):
        return ""
    return (
        "; AWS_ACCESS_KEY_ID is not set, and AWS_PROFILE and ~/.aws are not read: for a profile,"
        ' run eval "$(aws configure export-credentials --format env)"'
    )
