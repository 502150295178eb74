"""From a bug report to a draft scenario: `reading`, then `finding`, then `drafting`.

A report is a stranger's text. Nothing in it is run, and no address in it is fetched.
"""
