"""Long work: jobs that go through many rows a page at a time, and periodic maintenance.

A job does one of four things: it sends an endpoint's past events, dismisses them, deletes a deleted
endpoint's rows, or erases a tenant. It works in pages, each of which is a limited number of rows.
The call that starts a job processes the first page, so a small job is finished when the call
returns. Workers process the other pages. Each page commits together with the job's cursor, so a
crash repeats at most one page.
"""
