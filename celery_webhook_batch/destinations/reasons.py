"""Why a call to a destination failed, in the customer's terms.

A reason is stored in English. A page translates it by finding its text in `TEXTS`.
"""

from ..base.language import tr_later

NOT_ASSUMABLE = tr_later("the role cannot be assumed, so check its trust policy and external id")
OPEN_ROLE = tr_later(
    "the role can be assumed without your external id, so add that to its trust policy"
)
BAD_CREDENTIALS = tr_later("the credentials are not accepted")
OTHER_ACCOUNT = tr_later("the destination is not in the AWS account of the credentials")
WRONG_REGION = tr_later("the destination is in another region")
KMS_KEY = tr_later(
    "its KMS key cannot be used, so allow kms:GenerateDataKey and kms:Decrypt on that key"
)
THROTTLED = tr_later("the service asks for fewer requests")
TOO_LARGE = tr_later("an event is too large for the destination")
NOT_AN_OBJECT = tr_later("the destination takes only events that are JSON objects")
LARGE_INTEGER = tr_later("an event has an integer that does not fit in 64 bits")
REFUSED = tr_later("the service refused the call with {value}")
ENTRY_REFUSED = tr_later("the service refused an event with {value}")
UNCONFIRMED = tr_later("the response does not confirm that the events were stored")

TEXTS = (
    *(NOT_ASSUMABLE, OPEN_ROLE, BAD_CREDENTIALS, OTHER_ACCOUNT, WRONG_REGION, KMS_KEY, THROTTLED),
    *(TOO_LARGE, NOT_AN_OBJECT, LARGE_INTEGER, REFUSED, ENTRY_REFUSED, UNCONFIRMED),
)
