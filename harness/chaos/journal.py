"""The file in which the fault run's customers note their calls. No fault touches that file."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal


@dataclass
class Call:
    """A call that a customer made."""

    #: It is unique, and is also the actor that the audit log names.
    name: str
    customer: int
    tenant: str
    #: The endpoint's path at the receiver, or "" for a call about the whole tenant.
    path: str
    action: str
    started: float
    ended: float = math.inf
    #: A call that failed, was interrupted or lost its process may have committed all the same.
    outcome: Literal["done", "refused", "rolled back", "unknown"] = "unknown"
    error: str = ""
    #: For a tenant's erasure: how many events each producer had committed before it, and after it.
    sent_before: list[int] = field(default_factory=list)
    sent_after: list[int] = field(default_factory=list)
    #: The endpoint that the call added.
    app_id: str = ""

    @property
    def may_have_committed(self) -> bool:
        return self.outcome in ("done", "unknown")


def note(journal: Path, call: Call) -> None:
    """Append what is known of the call so far. Its last line in the file counts."""
    with journal.open("a") as file:
        file.write(json.dumps(asdict(call)) + "\n")


def read(journal: Path) -> dict[str, Call]:
    """Return the calls by name, in the order in which they started."""
    calls, latest = {}, {}
    for line in journal.read_text().splitlines():
        call = Call(**json.loads(line))
        if previous := latest.get(call.customer):  # It has no end if its process was killed.
            previous.ended = min(previous.ended, call.started)
        calls[call.name] = latest[call.customer] = call
    return calls
