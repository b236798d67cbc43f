"""Splits text into words, in the same way for an event and for what a person types in a search.

A word is a run of letters, digits and underscores. A mail address, a UUID, and a number with its
sign and decimals are each one word. So is each character of a script that is written without
spaces.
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

#: Replaces the underscores in a mail address, since a search splits other words at underscores.
ADDRESS_UNDERSCORE = "!"
#: These patterns run on normalised text, where every non-ASCII character is a letter, a digit or a
#: combining mark.
_LETTER = "[a-z0-9\x80-\U0010ffff]"
_PART = "[a-z0-9_\x80-\U0010ffff]"
_WORD = (
    rf"(?:(?<![a-z0-9_\x80-\U0010ffff)\]-])-(?=\d))?{_PART}+"
    rf"(?:(?<=[0-9a-f]{{8}})(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}{_PART}*"
    rf"|(?<=\d)\.\d{_PART}*|(?<=\de)[+-]\d+(?![\w-]))*"
)
# The upper bounds on the repeats keep the matching time linear.
_ADDRESS = (
    rf"{_PART}{{1,64}}(?:(?:\.?[+&'-]+\.?|\.){_PART}{{1,64}}){{0,16}}"
    rf"@{_LETTER}+(?:(?:\.|-+){_LETTER}+)*"
)
_WORDS, _WORDS_AND_ADDRESSES = re.compile(_WORD), re.compile(f"{_ADDRESS}|{_WORD}")

_ENCODED = re.compile(r"(?:%[0-9A-Fa-f]{2})+|&#?\w{2,31};")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"?')
_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_BACKSLASH_ESCAPE = re.compile(r"\\(?:(x[0-9a-f]{2}|u[0-9a-fA-F]{4}|U[0-9a-f]{8})|[bfnrt\\])")
#: JSON up to the next comma that is outside a string: a value with the keys that lead to it.
_VALUE = re.compile(rf'(?:[^",]+|{_JSON_STRING.pattern})+')
#: A Python string literal with a prefix, as in logged bytes. The closing quote is required, since
#: `b'` alone may begin a name, as `o'` does.
_LITERAL = re.compile(r"(?<![\w'])(br|rb|[bfru])'([^'\\]*(?:\\.[^'\\]*)*)'(?!\w)")
#: Python writes bytes in double quotes if they hold a single one.
_DOUBLE_QUOTED_BYTES = re.compile(r'''(?<![\w'])(b)"((?=[^"]*\\x)[^"]*)"''')
#: The comma between two items of a list that was logged as text, by Python or as JSON.
BETWEEN_QUOTED = re.compile(r"""(?<=["'])\s*,\s*(?=["'])""")
#: An apostrophe as Python escapes it in a string that has both kinds of quotes.
_APOSTROPHE = re.compile(r"(?<=\w)\\'(?=\w)")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
#: How many levels of JSON inside a JSON string are decoded.
_MOST_NESTED = 3
_NOT_ASCII = re.compile(r"[^\0-\x7f]")
_UNSPACED = re.compile(r'[^\s"]+')
#: Normalising takes quadratic time over a run of combining marks, so a space is inserted after
#: every 30 of them.
_MANY_MARKS = re.compile(r"(?:[^\w\0-\x7f]|[\uff9e\uff9f]){30}")
#: A non-ASCII symbol. Superscripts, subscripts and fractions count as symbols too.
_SYMBOL = re.compile(r"[^\w\0-\x7f]|[\xb2\xb3\xb9\xbc-\xbe\u2070-\u2089\u2150-\u215f]")
#: The point at which a Korean particle follows an address or a number, with no space between.
_PARTICLE = re.compile(r"(?<=[a-z0-9])(?=[\uac00-\ud7af])")
#: The scripts that are written without spaces, by how their Unicode character names begin.
_WITHOUT_SPACES = (
    *("CJK ", "IDEOGRAPHIC ", "HIRAGANA ", "KATAKANA", "BOPOMOFO ", "YI "),
    *("THAI ", "LAO ", "KHMER ", "MYANMAR ", "TAI ", "JAVANESE ", "BALINESE "),
)
_LIKE_ASCII = {"\N{MINUS SIGN}": "-", "\N{HYPHEN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}


def words_of(text: str) -> list[str]:
    """Split text into normalised, lower-case words, after decoding URL and HTML escapes."""
    if "%40" in text:
        text = _UNSPACED.sub(_decode_form_spaces, text)
    for _ in range(2):  # A URL inside another is escaped twice.
        text = _ENCODED.sub(_decoded, text) if "%" in text or "&" in text else text
    text = _without_literals(text)
    if "\x1b" in text:
        text = _TERMINAL_COLOUR.sub(" ", text)
    if text.isascii():
        text = text.lower()
    else:
        text = _SYMBOL.sub(lambda match: _set_apart(match[0]), _MANY_MARKS.sub(r"\g<0> ", text))
        text = unicodedata.normalize("NFKC", text).casefold()
        # Treat Turkish's dotted and dotless i as the same letter.
        text = text.replace("i\u0307", "i").replace("\u0131", "i")
        text = _NOT_ASCII.sub(lambda match: _replacement_for(match[0]), _PARTICLE.sub(" ", text))
    if "@" not in text:
        return _WORDS.findall(text)
    words: list[str] = _WORDS_AND_ADDRESSES.findall(text)
    return [word.replace("_", ADDRESS_UNDERSCORE) if "@" in word else word for word in words]


def values_of(json_text: str, depth: int = _MOST_NESTED) -> Iterator[str]:
    """Split JSON text between its values, and yield each part with its escapes decoded.

    A part is one value with the keys that lead to it. JSON inside a string is split too, down to
    `depth` levels.
    """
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
    """Return JSON text with the escapes in its strings decoded.

    `json_text` need not be complete: it can be just the start of a document. JSON inside a string
    is decoded too, down to `depth` levels.
    """

    def unescaped(match: re.Match[str]) -> str:
        if "\\" not in match[0]:
            return match[0]
        try:
            value: str = json.loads(match[0], strict=False)
        # The string is truncated, or has backslashes that are not JSON escapes.
        except ValueError:
            value = _ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), match[0]).strip('"')
        is_nested = depth > 0 and (value.lstrip().startswith(("[", '"')) or '":' in value)
        return f'"{readable(value, depth - 1) if is_nested else value}"'

    return _JSON_STRING.sub(unescaped, json_text) if "\\" in json_text else json_text


def decode_escapes(text: str) -> str:
    """Decode Python's and JSON's backslash escapes anywhere in the text.

    A hexadecimal escape becomes the character with that code. An escaped backslash, and a
    one-letter escape such as that for a newline or a tab, become a space.
    """

    def read(match: re.Match[str]) -> str:
        return chr(min(int(match[1][1:], 16), sys.maxunicode)) if match[1] else " "

    return _BACKSLASH_ESCAPE.sub(read, text)


def _without_literals(text: str) -> str:
    """Replace the Python string and bytes literals in logged text with their decoded contents."""
    if "'" not in text:
        return text
    text = _DOUBLE_QUOTED_BYTES.sub(_unquoted, _LITERAL.sub(_unquoted, text))
    return _APOSTROPHE.sub("'", text) if "\\" in text else text


def _unquoted(literal: re.Match[str]) -> str:
    """Return a matched Python string literal without its quotes, and with its escapes decoded.

    The literal's prefix, such as `b` or `r`, is kept as a separate word in front.
    """
    prefix, text = literal.groups()
    if "r" not in prefix:
        text = decode_escapes(text.replace("\\'", "'"))
    if prefix == "b":
        with suppress(UnicodeError):
            text = text.encode("latin-1").decode()
    return f"{prefix} {text} "


def _decode_form_spaces(match: re.Match[str]) -> str:
    """Read `+` as a space if the matched text has `%40`, which marks it as form-encoded."""
    return match[0].replace("+", " ") if "%40" in match[0] else match[0]


@lru_cache(maxsize=4096)
def _set_apart(symbol: str) -> str:
    """Put spaces around a symbol that Unicode normalisation turns into letters or digits.

    Otherwise ™, for example, would become "TM" and join the word before it.
    """
    is_spelled_out = any(map(str.isalnum, unicodedata.normalize("NFKC", symbol)))
    return f" {symbol} " if is_spelled_out else symbol


def _decoded(match: re.Match[str]) -> str:
    """Decode a matched URL escape or HTML entity. Leave it unchanged if it is not valid UTF-8."""
    try:
        return html.unescape(unquote(match[0], errors="strict"))
    except UnicodeDecodeError:  # As in "20%de".
        return match[0]


@lru_cache(maxsize=16384)
def _replacement_for(char: str) -> str:
    """Return what replaces a non-ASCII character before text is split into words.

    Invisible formatting is dropped. Punctuation and symbols become a space or their ASCII
    look-alike. A character of a script without spaces gets spaces around it. Other letters and
    digits stay.
    """
    category = unicodedata.category(char)
    if category == "Cf" and char != "\N{ZERO WIDTH SPACE}":  # Such as a soft hyphen.
        return ""
    name = unicodedata.name(char, "")
    if category[0] not in "LNM" or name.startswith("VARIATION"):
        return _LIKE_ASCII.get(char, " ")
    return f" {char} " if category != "Nd" and name.startswith(_WITHOUT_SPACES) else char
