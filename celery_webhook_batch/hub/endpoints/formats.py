"""What customers are offered and told about formats."""

from collections.abc import Iterable
from typing import NamedTuple

from ...base.language import tr
from ...config.settings import Settings
from ...formats import BUILT_IN
from ...formats.cloudevents import batches_by_default
from ...formats.signers import BodyHmac, HmacSigner, unsigned
from ..errors import InvalidEndpoint


class Guide(NamedTuple):
    """What a receiver needs to know of a format."""

    name: str
    label: str
    #: standard, timestamped, body, none, or own for a signer of the project's.
    signature: str
    #: standard, cloudevents, chat, or own for a `render` of the project's.
    body: str
    can_batch: bool = False
    method: str = "POST"
    content_type: str = ""
    #: Of a timestamped or a body signature.
    header: str = ""
    prefix: str = ""

    @property
    def rotation_note(self) -> str:
        if self.signature != "body":
            return ""
        return tr(
            "{header} has the new secret's signature at once, and the old one's is in "
            "{header}-Previous. A receiver that reads only the first will refuse requests "
            "until it has the new secret, and their events wait meanwhile.",
            header=self.header,
        )


def guide(settings: Settings, name: str) -> Guide:
    if (its := settings.all_formats.get(name)) is None:
        return Guide(name, name, "own", "own")
    signer = its.sign if isinstance(its.sign, HmacSigner) else None
    signature = "standard" if its.sign is None else "none" if its.sign is unsigned else "own"
    body = next((key for key, one in BUILT_IN.items() if one.render is its.render), "own")
    return Guide(
        name,
        tr(str(its.label or name)),
        signer.style if signer else signature,
        "chat" if body in ("slack", "discord") else body,
        its.batch,
        its.method,
        its.content_type,
        signer.header if signer else "",
        signer.prefix if isinstance(signer, BodyHmac) else "",
    )


def default_envelope(settings: Settings, format_name: str | None) -> bool:
    """Return whether a stored endpoint in this format gets batches if it does not choose."""
    its_format = settings.all_formats.get(format_name or settings.default_format)
    return its_format is None or batches_by_default(its_format)


def guides(settings: Settings, names: Iterable[str]) -> list[Guide]:
    """For a tenant's formats; or, if it has no endpoint yet, for what a new one gets."""
    return [guide(settings, one) for one in dict.fromkeys(names) or [settings.default_format]]


def format_choices(settings: Settings, own: str | None) -> dict[str, str]:
    """A customer's labels by name: the default, the endpoint's own, and all that have a label."""
    labelled = (name for name, one in settings.all_formats.items() if one.label)
    names = filter(None, (settings.default_format, own, *labelled))
    return {name: guide(settings, name).label for name in names}


def require_offered(settings: Settings, wanted: str, own_format: str | None) -> None:
    if wanted not in (offered := format_choices(settings, own_format)):
        raise InvalidEndpoint({"format": f"The format must be one of {', '.join(offered)}."})
