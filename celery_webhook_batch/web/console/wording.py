"""Rewords the portal's texts for the console.

The portal addresses the customer as "you", which would be wrong on a page that staff read.
"""

import re
from gettext import NullTranslations

from ...base.language import Language

#: Phrases of the portal's texts, and what the console has in their place.
PHRASES = {
    "Your plan": "The plan",
    "your plan": "the plan",
    "Back to your endpoints": "Go to the first page",
    "Your limits": "Limits",
    "You can have at most": "The customer can have at most",
    "does not let you add": "does not let the customer add",
    "lets you add": "lets the customer add",
    "You have {count} endpoint": "The customer has {count} endpoint",
    "of your own.": "of their own.",
    "your latest": "the tenant's latest",
    "Your latest": "The tenant's latest",
    "your events": "the tenant's events",
    "your server": "the endpoint",
    "Your server": "The endpoint",
    "your receiver": "the receiver",
    "Your receiver": "The receiver",
    "your program": "the customer's program",
    "Your program": "The customer's program",
    "Your own program": "The customer's program",
    "Once you have stored them, send that cursor as `ack` in your next call": (
        "Once the program has stored them, it sends that cursor as `ack` in its next call"
    ),
    "you get the same events again, so skip any whose `id` you have seen": (
        "it gets the same events again, so it must skip any whose `id` it has seen"
    ),
    "your AWS account": "the customer's AWS account",
    "Your external id": "The tenant's external id",
    "your external id": "the tenant's external id",
    "KMS key of your own": "KMS key of the customer's",
    "You can poll": "The customer can poll",
    "until you acknowledge them": "until the customer acknowledges them",
    "until you fetch and acknowledge it": "until the customer fetches and acknowledges it",
    "for you to fetch": "for the customer to fetch",
    "so that you can fetch": "so that the customer can fetch",
    "may have reached you": "may have reached the endpoint",
    "from when you add one": "from when one is added",
    "Someone on your account": "The customer",
    "Managed by our staff": "Managed by staff",
    "Our staff manage this endpoint. Please ask them about it.": (
        "Staff manage this endpoint. The customer cannot change it or see its credentials."
    ),
    "Only our staff can start this endpoint again.": (
        "The customer cannot start this endpoint again."
    ),
    "No endpoint subscribed to this event": "No endpoint of the tenant subscribed to this event",
}
_ANY_PHRASE = re.compile("|".join(map(re.escape, PHRASES)))


class _StaffTexts(NullTranslations):
    def gettext(self, message: str) -> str:
        return _ANY_PHRASE.sub(lambda match: PHRASES[match[0]], message)

    def ngettext(self, msgid1: str, msgid2: str, n: int) -> str:
        return self.gettext(super().ngettext(msgid1, msgid2, n))


#: The console is in English, like all texts for staff.
FOR_STAFF = Language("en", _StaffTexts())
