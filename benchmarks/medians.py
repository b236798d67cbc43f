"""Makes one report of several that differ only in their numbers."""

import re
from itertools import zip_longest
from statistics import median_low

NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")


def value_of(text):
    return float(text.replace(",", ""))


def medians_of(reports):
    """A line whose words differ between them is given in each of its forms."""
    return "\n".join(map(_merged, zip_longest(*map(str.splitlines, reports), fillvalue="")))


def _merged(lines):
    if len({NUMBER.sub("", line) for line in lines}) > 1:
        return "\n".join(lines)
    numbers = zip(*map(NUMBER.findall, lines), strict=True)
    return NUMBER.sub(lambda _: median_low([(value_of(n), n) for n in next(numbers)])[1], lines[0])
