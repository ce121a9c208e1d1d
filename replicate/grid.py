"""`python -m replicate.grid STUDY` is `replicate run STUDY`."""

from replicate.cli.app import main

if __name__ == "__main__":
    main("run")
