"""Divides text into words, in the same way for an event and for what a person types.

A word is a run of letters, digits and underscores. A mail address, a UUID, and a number with its
sign and decimals are each one word, and so is each character of a script that has no spaces.
"""

import html
import json
import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

#: In place of an address's underscores, which never divide it.
GLUE = "!"
#: By then, all that is outside ASCII is a letter, a digit or a mark.
_LETTER = "[a-z0-9\x80-\U0010ffff]"
_PART = "[a-z0-9_\x80-\U0010ffff]"
_WORD = (
    rf"(?:(?<![a-z0-9_\x80-\U0010ffff)\]-])-(?=\d))?{_PART}+"
    rf"(?:(?<=[0-9a-f]{{8}})(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}{_PART}*"
    rf"|(?<=\d)\.\d{_PART}*|(?<=\de)[+-]\d+(?![\w-]))*"
)
# The bounds keep the time linear.
_ADDRESS = (
    rf"{_PART}{{1,64}}(?:(?:\.?[+&'-]+\.?|\.){_PART}{{1,64}}){{0,16}}"
    rf"@{_LETTER}+(?:(?:\.|-+){_LETTER}+)*"
)
_WORDS, _WORDS_AND_ADDRESSES = re.compile(_WORD), re.compile(f"{_ADDRESS}|{_WORD}")

_ENCODED = re.compile(r"(?:%[0-9A-Fa-f]{2})+|&#?\w{2,31};")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_SPELLED_OUT = re.compile(r"\\(?:(x[0-9a-f]{2}|u[0-9a-fA-F]{4}|U[0-9a-f]{8})|[bfnrt\\])")
#: JSON up to the next comma that is outside a string: a value with the keys that lead to it.
_VALUE = re.compile(rf'(?:[^",]+|{_JSON_STRING.pattern})+')
#: As Python logs bytes. Without its closing quote, `b'` may begin a name, as `o'` does.
_LITERAL = re.compile(r"(?<![\w'])(br|rb|[bfru])'([^'\\]*(?:\\.[^'\\]*)*)'(?!\w)")
#: Python writes bytes in double quotes if they hold a single one.
_DOUBLE_QUOTED_BYTES = re.compile(r'''(?<![\w'])(b)"((?=[^"]*\\x)[^"]*)"''')
#: The comma between two items of a list that was logged as text, by Python or as JSON.
BETWEEN_QUOTED = re.compile(r"""(?<=["'])\s*,\s*(?=["'])""")
#: As Python escapes it in a text that has both kinds of quotes.
_APOSTROPHE = re.compile(r"(?<=\w)\\'(?=\w)")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
#: How deep JSON inside a string of JSON is followed.
_MOST_NESTED = 3
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
_UNSPACED = re.compile(r'[^\s"]+')
#: Normalising takes quadratic time over a run of combining marks, so a space is put after these.
_MANY_MARKS = re.compile(r"(?:[^\w\0-\x7f]|[\uff9e\uff9f]){30}")
#: With raised digits and fractions.
_SYMBOL = re.compile(r"[^\w\0-\x7f]|[\xb2\xb3\xb9\xbc-\xbe\u2070-\u2089\u2150-\u215f]")
#: Korean joins its particles to an address or a number.
_PARTICLE = re.compile(r"(?<=[a-z0-9])(?=[\uac00-\ud7af])")
#: As the names of their characters begin.
_WITHOUT_SPACES = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "BOPOMOFO ", "YI "),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TAI ", "JAVANESE ", "BALINESE "),
)
_LIKE_ASCII = {"\N{MINUS SIGN}": "-", "\N{HYPHEN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}


def words_of(text: str) -> list[str]:
    """In lower case, and with what a URL or HTML has escaped read as the character."""
    if "%40" in text:
        text = _UNSPACED.sub(_with_spaces_of_a_form, text)
    for _ in range(2):  # A URL inside another is escaped twice.
        text = _ENCODED.sub(_decoded, text) if "%" in text or "&" in text else text
    text = _without_literals(text)
    if "\x1b" in text:
        text = _TERMINAL_COLOUR.sub(" ", text)
    if text.isascii():
        text = text.lower()
    else:
        text = _SYMBOL.sub(lambda found: _set_apart(found[0]), _MANY_MARKS.sub(r"\g<0> ", text))
        text = unicodedata.normalize("NFKC", text).casefold()
        text = text.replace("i\u0307", "i").replace("\u0131", "i")  # Turkish has two of them.
        text = _NOT_ASCII.sub(lambda found: _stand_in(found[0]), _PARTICLE.sub(" ", text))
    if "@" not in text:
        return _WORDS.findall(text)
    found: list[str] = _WORDS_AND_ADDRESSES.findall(text)
    return [word.replace("_", GLUE) if "@" in word else word for word in found]


def values_of(json_text: str, depth: int = _MOST_NESTED) -> Iterator[str]:
    """Divide JSON between its values, also where a string holds JSON. Each part is `readable`."""
    for part in _VALUE.findall(json_text):
        if depth and ('"[' in part or '"{' in part):
            *_, last = _JSON_STRING.finditer(part)
            if is_json(last[0]) and is_json(inner := json.loads(last[0])):
                values = values_of(inner, depth - 1)
                yield f"{readable(part[: last.start()], depth)} {next(values, '')}"
                yield from values
                continue
        text = readable(part, depth)
        yield from BETWEEN_QUOTED.split(_without_literals(text)) if "," in text else [text]


def is_json(text: str) -> bool:
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def readable(json_text: str, depth: int = _MOST_NESTED) -> str:
    """With its escapes read, also where a string holds JSON. The text may be cut off."""

    def unescaped(found: re.Match[str]) -> str:
        if "\\" not in found[0]:
            return found[0]
        try:
            value: str = json.loads(found[0], strict=False)
        except ValueError:  # It is cut off, or not all of its backslashes are JSON's.
            value = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), found[0]).strip('"')
        is_nested = depth > 0 and (value.lstrip().startswith(("[", '"')) or '":' in value)
        return f'"{readable(value, depth - 1) if is_nested else value}"'

    return _JSON_STRING.sub(unescaped, json_text) if "\\" in json_text else json_text


def unspelled(text: str) -> str:
    """With the escapes of Python and of JSON read, wherever they stand."""

    def read(found: re.Match[str]) -> str:
        return chr(min(int(found[1][1:], 16), sys.maxunicode)) if found[1] else " "

    return _SPELLED_OUT.sub(read, text)


def _without_literals(text: str) -> str:
    """Replace the Python literals in a logged text with what they stand for."""
    if "'" not in text:
        return text
    text = _DOUBLE_QUOTED_BYTES.sub(_unquoted, _LITERAL.sub(_unquoted, text))
    return _APOSTROPHE.sub("'", text) if "\\" in text else text


def _unquoted(literal: re.Match[str]) -> str:
    prefix, text = literal.groups()
    if "r" not in prefix:
        text = unspelled(text.replace("\\'", "'"))
    if prefix == "b":
        with suppress(UnicodeError):
            text = text.encode("latin-1").decode()
    return f"{prefix} {text} "


def _with_spaces_of_a_form(found: re.Match[str]) -> str:
    return found[0].replace("+", " ") if "%40" in found[0] else found[0]


@lru_cache(maxsize=4096)
def _set_apart(symbol: str) -> str:
    """Normalising makes letters of ™, and those must not join the word before."""
    is_spelled_out = any(map(str.isalnum, unicodedata.normalize("NFKC", symbol)))
    return f" {symbol} " if is_spelled_out else symbol


def _decoded(found: re.Match[str]) -> str:
    try:
        return html.unescape(unquote(found[0], errors="strict"))
    except UnicodeDecodeError:  # As in "20%de".
        return found[0]


@lru_cache(maxsize=16384)
def _stand_in(char: str) -> str:
    category = unicodedata.category(char)
    if category == "Cf" and char != "\N{ZERO WIDTH SPACE}":  # Such as a soft hyphen.
        return ""
    name = unicodedata.name(char, "")
    if category[0] not in "LNM" or name.startswith("VARIATION"):
        return _LIKE_ASCII.get(char, " ")
    return f" {char} " if category != "Nd" and name.startswith(_WITHOUT_SPACES) else char
