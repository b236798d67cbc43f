"""The formats that a customer can choose for an endpoint, and the facts that describe each."""

from collections.abc import Iterable
from typing import NamedTuple

from ...base.language import tr
from ...config.settings import Settings
from ...formats import BUILT_IN
from ...formats.cloudevents import batches_by_default
from ...formats.signers import BodyHmac, HmacSigner, unsigned
from ..errors import InvalidEndpoint


class Guide(NamedTuple):
    """The facts about a format that the portal's documentation for receivers shows."""

    name: str
    label: str
    #: "standard", "timestamped", "body", "none", or "own" for the application's own signer.
    signature: str
    #: "standard", "cloudevents", "chat", or "own" for the application's own `render`.
    body: str
    can_batch: bool = False
    method: str = "POST"
    content_type: str = ""
    #: The header of a timestamped or body signature, and the text in front of a body signature.
    header: str = ""
    prefix: str = ""

    @property
    def suits_a_destination(self) -> bool:
        """Whether the format's media type is JSON, which a destination such as a queue requires."""
        return "json" in (self.content_type.lower() or "json")

    @property
    def rotation_note(self) -> str:
        """A warning that the receiver may refuse requests after the signing secret is rotated.

        The text is empty unless the format signs as GitHub does, with one signature in its header.
        """
        if self.signature != "body":
            return ""
        return tr(
            "{header} is signed with the new secret at once, and {header}-Previous with the old "
            "secret. A receiver that reads only {header} will refuse requests until it has the "
            "new secret. The events wait meanwhile.",
            header=self.header,
        )


def guide(settings: Settings, name: str) -> Guide:
    """Describe the named format. A format that is no longer configured counts as custom."""
    if (definition := settings.all_formats.get(name)) is None:
        return Guide(name, name, "own", "own")
    signer = definition.sign if isinstance(definition.sign, HmacSigner) else None
    signature = (
        "standard" if definition.sign is None else "none" if definition.sign is unsigned else "own"
    )
    body = next(
        (key for key, built_in in BUILT_IN.items() if built_in.render is definition.render), "own"
    )
    return Guide(
        name,
        tr(str(definition.label or name)),
        signer.style if signer else signature,
        "chat" if body in ("slack", "discord") else body,
        definition.batch,
        definition.method,
        definition.content_type,
        signer.header if signer else "",
        signer.prefix if isinstance(signer, BodyHmac) else "",
    )


def default_envelope(settings: Settings, format_name: str | None) -> bool:
    """Return whether a stored endpoint in this format gets batches by default."""
    definition = settings.all_formats.get(format_name or settings.default_format)
    return definition is None or batches_by_default(definition)


def guides(settings: Settings, names: Iterable[str]) -> list[Guide]:
    """Describe each of the named formats once, or the default format if `names` is empty."""
    return [guide(settings, name) for name in dict.fromkeys(names) or [settings.default_format]]


def format_choices(settings: Settings, current_format: str | None) -> dict[str, str]:
    """Return the labels of the formats that a customer may choose, by the format's name.

    The choices are the default format, the endpoint's current format, and all formats with a label.
    """
    labelled = (name for name, definition in settings.all_formats.items() if definition.label)
    names = filter(None, (settings.default_format, current_format, *labelled))
    return {name: guide(settings, name).label for name in names}


def require_offered(settings: Settings, wanted: str, current_format: str | None) -> None:
    """Raise `InvalidEndpoint` unless a customer may choose the wanted format."""
    if wanted not in (offered := format_choices(settings, current_format)):
        raise InvalidEndpoint({"format": f"The format must be one of {', '.join(offered)}."})
