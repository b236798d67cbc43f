"""The console: the pages on which staff watch delivery, and act for any tenant.

The pages about one tenant are the portal's own, in the console's layout.
"""
