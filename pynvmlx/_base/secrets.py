"""Mask what looks like a secret in a command line or a line of source code.

The core is built with the same patterns, so they must keep to the syntax that
csrc/recording/pattern.h lists. Each match captures one group, which is the secret. Every repetition
is bounded or ends its match, so the time is linear in the length of the text.
"""

import itertools
import re
from collections.abc import Iterable

MASK = "***"

# An escaped single quote in a shell-quoted word, and a single quote that is not part of one.
_ESCAPED_SINGLE = "'\"'\"'"
_SINGLE = r"""'(?<!'"')(?!"'")"""
_QUOTES = (_ESCAPED_SINGLE, r'\\"', '"""', '"', _SINGLE)
_QUOTE = f"(?:{'|'.join(_QUOTES)})"
_ENDS = r"""(?![^\s"'\\,;&)])"""
_ANNOTATION = r"(?:: [\w\[\]| ]{1,30}(?==)|\[\d{0,9}\])?"
_UP_TO_VALUE = rf"""{_ANNOTATION}[\s"'\\\]=:,]{{1,16}}"""
# A random-looking value has twelve letters and digits in a row, unlike "encoder.layer.0".
_RANDOM = r"[\w+/=.-]{0,60}?(?=[A-Za-z]{0,11}\d)[A-Za-z\d]{12}"

_VOCABULARY = (
    "bos cls end eod eos eot max min new num pad per sep sub unk last mask next stop audio class "
    "first image input start think video output prompt target padding special placeholder"
)
_NOT_OF_A_VOCABULARY = "".join(
    f"(?<!(?<![a-z])(?:{'|'.join(words)}).token)"
    for _, words in itertools.groupby(sorted(_VOCABULARY.split(), key=len), len)
)
_NAMES = (
    # Always a secret.
    r"(?i:pass(?:word|wd|phrase)|secret|(?:api|access|account|auth|license|secret)[_-]?keys?)",
    r"(?i:(?:anthropic|comet|hf|openai|wandb)[_-]?key)|_(?:PASS|PAT)",
    # A secret, unless it is a language model's token.
    rf"(?i:token{_NOT_OF_A_VOCABULARY})(?!(?:\[\d\])? ==|"
    rf"{_UP_TO_VALUE}(?:(?:f{_QUOTE})?[<\[|]|\d{{1,6}}{_ENDS}))",
    # A secret, unless the value is a path. X_KEY is an environment variable; `LOSS_KEY = ` is not.
    rf"""(?:(?i:pwd|credentials?|private[_-]?key)|_KEY(?=["'\\=]))(?!{_UP_TO_VALUE}[/~.])""",
    # A secret only if the value looks random.
    rf"(?:(?i:key|auth|authorization|pass)|(?:KEY|TOKEN|SECRET|PASSWORD)_[A-Z\d_]{{1,30}})"
    rf"(?={_UP_TO_VALUE}{_RANDOM})",
)
#: The end of a name whose value is a secret.
_NAME = f"(?:{'|'.join(_NAMES)})"
_FLAG = rf"--?[\w.-]{{0,60}}?{_NAME}"

_NO_PLACEHOLDER = (
    r"(?!\$[{(]|\{\w{0,60}[}.\[(]|(?:\$[A-Z_]{1,60}|%s|(?i:true|false|none|null))" + _ENDS + ")"
)
# What follows a closing quote, as in input("Password: ").
_NO_CODE = r"(?!\s|[),;](?![^\s),;])|\+[\w.]{0,40}[\s+)]|\.format)"
# A line that was cut short has no closing quote.
_QUOTED = "(?:{})".format(
    "|".join(
        rf"{quote}(?!{quote}){_NO_CODE}{_NO_PLACEHOLDER}(.+?)(?=(?<!\\){quote}|(?!.))"
        for quote in _QUOTES
    )
)
_WORD = (
    rf"""{_NO_PLACEHOLDER}([^\s"']+?)"""
    r"""(?=[;&),\\]{0,3}(?![^\s"'])|[;&,][\w-]{1,40}=)"""
)
_PREFIXED = (
    r"(?:hf|gh[opsur]|gsk|r8|npm|[sr]k_live)_[A-Za-z\d]{20}",
    r"(?:sk|xai|nvapi|glpat|pypi|tskey|xox[abeprs])-(?=[\w-]{20})" + _RANDOM,
    r"github_pat_\w{20}|wandb_v1_\w{20}|dapi[\da-f]{32}",
    r"A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}|ya29\.[\w-]{20}",
    r"eyJ[\w-]{10,400}\.eyJ[\w.-]*",  # A JSON web token.
)

#: The patterns for any text.
EVERYWHERE = (
    # token="x", "token": "x", environ["X_TOKEN"] = "x", token = given or "x"
    rf"{_NAME}{_QUOTE}?\]?{_ANNOTATION}\s{{0,20}}[=:]=?\s{{0,20}}"
    rf"(?:SecretStr\(|[\w.]{{1,40}}(?:\([^()]{{0,60}}\))? or )?[bfru]?{_QUOTED}",
    # setenv("X_TOKEN", "x"), ["--token", "x"], add_argument("--token", default="x")
    rf"""(?:(?:env|environ\.get|environ\.setdefault)\({_QUOTE}|["']--)[\w.-]{{0,60}}?{_NAME}"""
    rf"{_QUOTE},\s?(?:[^()]{{0,80}}?default=)?(?!{_QUOTE}-){_QUOTED}",
    # auth=("user", "x")
    rf"(?:auth ?= ?|Auth)\([^(),]{{1,80}},\s?{_QUOTED}",
    rf"(?:Bearer (?!token)|(?i:authorization{_UP_TO_VALUE}(?:bearer|basic|token|key) )){_WORD}",
    r"""Cookie: ([^"']+)""",
    # URLs with a password, with a token for a user, with a signature, and of webhooks.
    rf"""://[^\s/:"']{{0,200}}:{_NO_PLACEHOLDER}([^\s/"']{{1,2000}})@""",
    rf"://(?={_RANDOM})([\w-]{{20,200}})@",
    rf"[?&](?i:sig|key|[\w-]{{0,10}}signature)={_WORD}",
    r"(?:hooks\.slack\.com/services|discord\.com/api/webhooks)/([\w/-]+)",
    r"PRIVATE KEY-----(?=\s|\\n|\w)(.+?)(?=-----END|(?!.))",
    rf"(?<![A-Za-z\d_])((?:{'|'.join(_PREFIXED)})[\w-]*)",
)
#: For text in which values need no quotes: a command line, a string literal or a comment.
UNQUOTED = (
    # A whole argument, such as '--password=two words', unless it is the script of `sh -c`.
    rf"""(?<![^ ])'(?<!-c ')(?<!-[a-z]c ')[\w.+-]{{0,60}}?{_NAME}=(?!["']){_NO_PLACEHOLDER}"""
    rf"(.+?)(?={_SINGLE}|(?!.))",
    # --token x
    rf"(?<![\w-]){_FLAG}\s{{1,40}}(?:\\\n\s{{0,40}})?(?!-|\\\n)(?:{_QUOTED}|{_WORD})",
    # X_TOKEN=x and X-Token: x, but not the code token=f("x").
    rf"""{_NAME}(?:=|(?<!\stoken): )(?![=\\]|[bfr]["']|[\w.]{{1,40}}[(\[]|str ?=){_WORD}""",
    # Programs that take a secret under no such name.
    r"""(?:(?:sshpass|login[^;&|]{0,80}?) -p ?|wandb login (?:--\w{1,20} )?(?!-)"""
    rf"""|(?:curl|wget) [^;&|]{{0,200}}?(?<= )(?:-u|--user) ["']?[^\s:]{{1,80}}:)"""
    rf"(?:{_QUOTED}|{_WORD})",
)
#: Matches a string literal or a comment in source code, and captures its text.
LITERAL = r""""(.*?)(?:(?<!\\)"|(?!.))|'(.*?)(?:(?<!\\)'|(?!.))|(?:#|// )(.*)"""

_FLAGS = re.ASCII | re.DOTALL


def _with_group(match: re.Match[str], replacement: str) -> str:
    start, end = match.span(match.lastindex or 0)
    return match.string[match.start() : start] + replacement + match.string[end : match.end()]


def _masked(text: str, patterns: Iterable[str]) -> str:
    for pattern in patterns:
        text = re.sub(pattern, lambda match: _with_group(match, MASK), text, flags=_FLAGS)
    return text


def mask_command(line: str) -> str:
    return _masked(line, EVERYWHERE + UNQUOTED)


def mask_source(line: str) -> str:
    """Mask a source line. Outside strings and comments, `token=name` is code and is kept."""

    def in_literal(match: re.Match[str]) -> str:
        return _with_group(match, _masked(match[match.lastindex or 0], UNQUOTED))

    return re.sub(LITERAL, in_literal, _masked(line, EVERYWHERE), flags=_FLAGS)
