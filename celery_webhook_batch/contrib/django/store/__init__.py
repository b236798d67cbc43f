"""The hub's store on Django's ORM. `hub.store.protocol` says what each operation does."""

from .chores import Chores
from .endpoints import Endpoints
from .events import Events
from .history import History
from .notices import Notices
from .recoveries import Recoveries
from .transactions import Transactions


class DjangoStore(Transactions, Endpoints, Events, Recoveries, History, Notices, Chores):
    pass
