"""The tests of the hub and its store. They import no framework, and run once with each.

A framework's `test_store.py` takes every test and fixture of this package with `add_suites`, so a
new file here needs no registering. The framework's `conftest.py` has these fixtures:

    site               has a Celery app whose hub uses that framework, on an empty database
    back_up            saves the database, and returns a function that restores it, counters too
    beside             runs a function on a thread, with a connection of its own
    sql                runs a statement with `:name` parameters, and returns its rows as tuples
    record_statements  opens a block that lists the statements which reach the database's driver
    search_requests    calls the framework's `history.search`, and returns the webhook ids
    callers_transaction  opens a transaction as an application does, and yields its `sql`,
                       which also has `savepoint()`
    use_port           has the hub reach its database server through another port
    endpoint_disabled  is the framework's signal of that name
"""

from tests.support.suites import explain_failures

explain_failures(__name__, __path__)
