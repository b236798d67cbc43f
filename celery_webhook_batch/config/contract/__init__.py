"""The contract: a file of the event types' schemas, and a check for changes that break receivers.

The modules are:

- `document` writes and reads the file.
- `spelling` rewrites each schema in a normal form.
- `graph` numbers the subschemas of two schemas, so that equivalent ones share a number.
- `shapes` lists the alternatives that each subschema allows.
- `comparison` finds the data that the new schema allows and the old one does not.
- `delivery_rules` compares the options that decide which events are sent, such as `keep_latest`.

Nothing here needs Pydantic, Redis or a database.
"""
