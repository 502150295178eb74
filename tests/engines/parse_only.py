"""Runs an engine's command, `python -m MODULE ...` or `PROGRAM ...`, until its arguments are parsed."""

import argparse
import os
import runpy
import shutil
import sys

parse_args = argparse.ArgumentParser.parse_args


def parse_and_stop(parser, *args, **kwargs):
    parse_args(parser, *args, **kwargs)
    print("arguments accepted", flush=True)
    os._exit(0)


if __name__ == "__main__":
    argparse.ArgumentParser.parse_args = parse_and_stop
    if sys.argv[1:3] == ["python", "-m"]:
        del sys.argv[:3]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        del sys.argv[0]
        runpy.run_path(shutil.which(sys.argv[0]), run_name="__main__")
