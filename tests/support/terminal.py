"""A terminal for a command to run on."""

import fcntl
import os
import termios

from support.programs import read_until


class Terminal:
    def __init__(self, rows=24, columns=80):
        self.near, self.far = os.openpty()
        self.resize(rows, columns)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        os.close(self.near)
        os.close(self.far)

    def as_controlling(self):
        """Options for Popen."""
        return dict.fromkeys(["stdin", "stdout", "stderr"], self.far) | {
            "start_new_session": True,
            "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        }

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.near, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self.far)

    def type(self, keys):
        os.write(self.near, keys)

    def expect(self, wanted):
        return read_until(self.near, wanted)
