"""Masks the passwords, tokens and signed query strings in a line that is going to be shown."""

import re

_MASK = "***"
_SECRET_NAME = (
    r"(?:(?<!pad_)(?<![be]os_)token|secret|passw(?:or)?d|passphrase|pwd|credentials?|authorization|signature|cookie|(?<![a-z])(?:auth|sig|pass)"
    r"|(?:api|access|secret|private|account|auth|license|wandb|app|subscription)[_ -]?key(?:[_-]?id)?|[_-]key)"
)
_VALUE = r"""(?:"[^"]*"?|'[^']*'?|[^\s,;&)\]}]+)"""
_TOKEN_SHAPES = (
    r"(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|xox[a-z]-|nvapi-|ya29\.|AIza|wandb_v1_)[\w.-]{8,}",
    r"A[KS]IA[A-Z0-9]{12,}",
    r"eyJ[\w-]{8,}\.[\w.-]+",
)
# The first group of each pattern stays, and the rest of the match goes. Most commands never compile them.
_SECRETS = (
    r"(://)(?:[^\s/@:]*:\S*|[^\s/@]*)(?=@)",
    r"(hooks\.slack\.com/|/api/webhooks/)[\w/-]+",
    r"""(\blogin\b.{0,100}?\s['"]?-p(?:\s+|["'],\s*["']))[^\s'"]+""",
    r"()(?<![\w/-])[0-9a-f]{40}(?![\w/])",  # The API key of Weights & Biases
    r"""([?&][\w.%-]{1,64}=)[^\s&'"<>]+""",
    r"(\b(?:Bearer|Basic)\s+)[\w.~+/=-]+",
    rf"""(?i)({_SECRET_NAME}\\?["']?\s*[:=]\s*(?:(?:bearer|basic|token)\s+)?)b?\\?{_VALUE}""",
    # A flag and its value, on a command line or in Python's list of arguments.
    rf"""(?i)((?<![\w-])--?[\w-]{{0,40}}{_SECRET_NAME}(?:\s+|["'],\s*)){_VALUE}""",
    r"""((?<![\w-])(?:-u|--user)(?:\s+|["'],\s*["'])[^\s:]{1,100}:)[^\s'"]+""",
    rf"()\b(?:{'|'.join(_TOKEN_SHAPES)})",
)
_MAX_CHARACTERS = 2000


def mask_secrets(text: str) -> str:
    for pattern in _SECRETS:
        text = re.sub(pattern, rf"\1{_MASK}", text)
    return text


def first_line(message: str) -> str:
    """Return what may be shown of a controller's or a runtime's message. Some append the end of the job's log."""
    return mask_secrets(message.strip().partition("\n")[0][:_MAX_CHARACTERS])
