#!/usr/bin/python3
"""on_subject.py SUBJECT COMMAND...: runs it there, and prints its output."""

import shlex
import sys

import machines

machine = machines.start(sys.argv[1])
machine.settle()
print(machine.ask(shlex.join(sys.argv[2:])), end="")
machine.end()
