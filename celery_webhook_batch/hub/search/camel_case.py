"""Finds a word inside a camelCase name, such as `order` in the JSON key `orderId`.

The stored search text is in lower case, so it does not show where the words of such a name begin.
These regular expressions therefore run on an event's own JSON and on its type. They use only syntax
that Python and every supported database read in the same way.

Only keys and event types count as names. In a value, such as `McDonald` or a random token, a
capital letter rarely begins a word.
"""

#: Keys are looked for in this many characters at the start of the JSON. The bound limits the work
#: for one row, and MySQL fails a query whose regular expression takes too many steps.
MAX_CHARACTERS_READ = 50_000
#: The punctuation between the words of a name, to be put last inside square brackets.
_PUNCTUATION = r"\\_./: -"
_REST_OF_NAME = '[^"@]{0,64}'


def can_be_in_a_name(part: str) -> bool:
    """Return whether to look for the search term `part` inside camelCase keys and event types.

    `part` is an item of `Query.parts`. The result is false for numbers, mail addresses and single
    letters, which are only ever matched as whole words.
    """
    letters = joined(part)
    return len(letters) > 1 and letters.isalnum() and letters[0].islower()


def joined(part: str) -> str:
    """Remove the spaces from a search term, so that "order id" becomes "orderid".

    That is how the stored search text, which is in lower case, spells the name `orderId`.
    """
    return part.replace(" ", "")


def quick_pattern(part: str) -> str:
    """Return a cheap regular expression with which to rule out most texts first.

    It matches every text that `key_pattern` or `name_pattern` matches, and some others too.
    """
    word, *others = part.split()
    next_letter = others[0].capitalize()[0] if others else "[A-Z]"
    return f"{word}{next_letter}|{word.capitalize()}|{word.upper()}"


def key_pattern(part: str) -> str:
    """Return a regular expression for JSON that has `part` inside a camelCase key."""
    return _pattern(part, start='"', end='":')


def name_pattern(part: str) -> str:
    """Return a regular expression for a name, such as an event type, that has `part` inside."""
    return _pattern(part, start="^", end="$")


def _pattern(part: str, start: str, end: str) -> str:
    """Return a regular expression that finds `part` inside a camelCase name.

    `start` and `end` are regular expressions for what comes just before and just after the name.

    A name that is just one lower-case word does not match. Otherwise a search for `id`, `type`,
    `timestamp` or `data` would find every published event, since each has those keys.
    """
    first, *others = part.split()
    later = "".join(f"({word.capitalize()}|{word.upper()})" for word in others)
    next_word = f"([A-Z{_PUNCTUATION}]{_REST_OF_NAME})?"
    after_lower_case = next_word if others else f"[A-Z]{_REST_OF_NAME}"
    after_capitals = f"(([A-Z][a-z]|[{_PUNCTUATION}]){_REST_OF_NAME})?"
    spellings = [
        f"({start}|[{_PUNCTUATION}]){first}{later}{after_lower_case}",  # orderId
        f"{first.capitalize()}{later}{next_word}",  # parentOrder
        f"({start}|[a-z0-9{_PUNCTUATION}]){first.upper()}{later}{after_capitals}",  # imageURL
    ]
    return f"({'|'.join(spellings)}){end}"
