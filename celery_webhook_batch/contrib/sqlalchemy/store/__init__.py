"""The hub's store on SQLAlchemy's Core. `hub.store.protocol` says what each operation does."""

from .chores import Chores
from .endpoints import Endpoints
from .events import Events
from .finding import Finding
from .history import History
from .recoveries import Recoveries


class SqlAlchemyStore(Endpoints, Events, Finding, Recoveries, History, Chores):
    pass
