"""Python in a fork of a process that has done the imports, which take two seconds in a new interpreter.

A fork is a real process, to be signalled and killed. But it skips the interpreter's start and its `atexit`, so a test
of those, or of what gets imported, runs `sys.executable`.
"""

import multiprocessing.forkserver
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection, wait
from pathlib import Path
from types import ModuleType
from unittest import mock

import support

PYTHON = "warm-python"
"""Stands for `sys.executable` in a command. `-m`, `-c` or a script must follow."""
COMMAND = [PYTHON, *support.COMMAND[1:]]

_TESTS = str(support.ROOT / "tests")
_lock = threading.RLock()  # Only one reader gets a fork's exit status, and each start looks for those of all.


def start(command, *, env, stdout, stderr):
    """As `subprocess.Popen`, with open files for the output."""
    command = list(map(str, command))
    return (_Fork if command[0] == PYTHON else subprocess.Popen)(command, env=env, stdout=stdout, stderr=stderr)


def run(arguments, env):
    """Run the command line to its end."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("stdout", "stderr")]
        with files[0].open("w") as stdout, files[1].open("w") as stderr:
            process = start([*COMMAND, *arguments], env=env, stdout=stdout, stderr=stderr)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(), *(file.read_text() for file in files))
        finally:
            process.kill()


@cache
def _forks():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.preloaded"])
    with mock.patch.dict(os.environ, PYTHONPATH=_TESTS):
        multiprocessing.forkserver.ensure_running()
    return context


class _Fork:
    def __init__(self, command, env, stdout, stderr):
        outputs = [Connection(os.dup(file.fileno())) for file in (stdout, stderr)]
        with _lock, outputs[0], outputs[1]:
            self._process = _forks().Process(target=_python, args=(command[1:], dict(env), outputs))
            self._process.start()
        self.args, self.pid = command, self._process.pid

    def poll(self):
        with _lock:
            return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        if self.poll() is None and not wait([self._process.sentinel], timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _python(arguments, env, outputs):
    for descriptor, output in enumerate(outputs, 1):
        with output:
            os.dup2(output.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    option = arguments.pop(0) if arguments[0] in ("-m", "-c") else None
    first = Path.cwd() if option else Path(arguments[0]).parent
    sys.path[:0] = filter(None, [str(first), *env.get("PYTHONPATH", "").split(os.pathsep)])
    sys.argv[:] = arguments
    if option == "-m":
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    elif option == "-c":
        sys.modules["__main__"] = ModuleType("__main__")
        exec(arguments[0], vars(sys.modules["__main__"]))
    else:
        runpy.run_path(arguments[0], run_name="__main__")
