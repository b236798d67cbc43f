"""Long work: jobs that go through many rows a page at a time, and periodic maintenance.

A job sends an endpoint's past events, dismisses them, deletes a deleted endpoint's rows, or erases
a tenant. The call that starts a job does its first page, so a small job is finished when the call
returns. Workers do the other pages. Each page commits together with the job's cursor, so a crash
repeats at most one page.
"""
