"""The contract: a file of the catalogue's schemas, and a check for changes that break receivers.

`document` writes and reads the file, with each schema as `spelling` rewrites it. To compare two
schemas, `graph` numbers their parts, `shapes` lists what each part allows, and `comparison` finds
the data that only the new schema allows. `delivery_rules` compares what else decides which events a
receiver gets. Nothing here needs Pydantic, Redis or a database.
"""
