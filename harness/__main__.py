"""`python -m harness` is `repro`."""

from harness.cli.main import main

if __name__ == "__main__":
    main()
