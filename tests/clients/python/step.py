"""Keeps a program in step with the test that runs it."""

import os
import sys

URL = os.environ["DATABASE_URL"]


def step(line):
    """Report a step, and wait for leave to go on."""
    print(line, flush=True)
    sys.stdin.readline()
