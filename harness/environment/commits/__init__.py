"""A commit or a local checkout as part of a target: from a repository to a wheel."""
