"""Guests, as a user of the command line sees them."""

import contextlib
import json

from support.programs import Background, cokern, misbehave

# Little RAM boots sooner. A later --memory replaces it.
SMALL = ["--memory", "256M"]


def run(*arguments, **options):
    return cokern("run", *SMALL, *arguments, **options)


def listed(*options):
    return json.loads(cokern("ls", "--json", *options).output())


class Guest:
    def __init__(self, name):
        self.name = name

    def info(self):
        return json.loads(cokern("inspect", "--json", self.name).output())

    def log(self):
        return cokern("logs", self.name).output()

    def exec(self, *command, flags=(), **options):
        return cokern("exec", *flags, self.name, "--", *command, **options)

    def sh(self, script):
        return self.exec("sh", "-ec", script).output()

    def begin(self, *command, flags=(), **options):
        return Background("exec", *flags, self.name, "--", *command, **options)

    def misbehave(self, action, **parameters):
        return self.begin(*misbehave(self.info()["kernel"], action, **parameters))

    def await_log(self, text):
        """Returns the log so far."""
        with Background("logs", "-f", self.name) as follower:
            return follower.expect(text.encode()).decode(errors="replace")

    def await_end(self):
        exit_code = int(cokern("wait", self.name).output())
        info = self.info()
        assert info["exit_code"] == exit_code
        return info

    def check_alive(self):
        assert self.sh("hostname") == self.name


@contextlib.contextmanager
def named(name):
    """Whatever guest has this name is removed afterwards."""
    try:
        yield Guest(name)
    finally:
        cokern("rm", "-f", name).output()


@contextlib.contextmanager
def detached(name, *arguments):
    with named(name) as guest:
        assert run("-d", "--name", name, *arguments).output() == name
        yield guest


class Shell(Background):
    """One session in a guest, which runs script after script."""

    def __init__(self, guest):
        super().__init__("exec", "-i", guest.name, "--", "sh", "-e")
        self.ask(":")

    def ask(self, script):
        self.stdin.write(f"{script}\necho END OF ANSWER\n".encode())
        return self.expect(b"END OF ANSWER\n").decode().removesuffix("END OF ANSWER\n").strip()

    def interrupts(self):
        """Starts no process, which would itself cause IPIs."""
        return self.ask('while read -r line; do echo "$line"; done </proc/interrupts')
