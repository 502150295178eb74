"""Find the change that brought a bug, or fixed it: one pure search, over releases, commits or days."""
