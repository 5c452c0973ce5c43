import json
import os
import signal
import sys

import pytest

from toolchains.envs import forking

pytestmark = pytest.mark.skipif(not forking.AVAILABLE, reason="fork servers are for Linux")


@pytest.fixture
def start(tmp_path):
    """Gives a function that runs code in a copy of a server which has imported a module with that text."""
    servers = []

    def start(library=""):
        (tmp_path / "library.py").write_text(library)
        env = {"PYTHONPATH": str(tmp_path), "OF_THE_SERVER": "1"}
        servers.append(server := forking.Server([sys.executable, "-B"], ["library"], tmp_path, env))

        def run(code, timeout=60, module="", **variables):
            folder = tmp_path / os.urandom(4).hex()
            (folder / "shipped").mkdir(parents=True)
            (folder / "shipped/module.py").write_text(module)
            (folder / "__main__.py").write_text(f"import json, library, os, sys, tempfile\n{code}")
            status = server.run([folder, "word"], cwd=folder, env=variables, log=folder / "log", timeout=timeout)
            return status, (folder / "log").read_text()

        return run

    yield start
    for server in servers:
        server.close()


def test_a_module_is_compiled_once_and_each_worker_still_gets_its_own_text(start):
    run, code = start(), "from shipped import module as m\nprint(m.f(), os.path.exists(m.__cached__))\n"
    code += "assert m.f.__code__.co_filename == m.__file__"
    for value in (1, 2, 1):
        assert run(code, module=f"def f(): return {value}") == (0, f"{value} True\n")
    status, log = run(code, module="def f(")
    assert status == 1 and "SyntaxError" in log


def test_a_library_is_imported_once_and_no_worker_sees_what_another_did(start, tmp_path):
    run = start("import tempfile\ntempfile.gettempdir()\nopen('imports', 'a').write('x')\nseen = []")
    code = "library.seen.append(1)\n"
    code += "print(json.dumps([library.seen, dict(os.environ), tempfile.gettempdir(), sys.argv[1]]))"
    for name in "ab":
        (tmp_path / name).mkdir()
        variables = {name: "1", "TMPDIR": str(tmp_path / name)}
        status, printed = run(code, **variables)
        assert (status, json.loads(printed)) == (0, [[1], variables, str(tmp_path / name), "word"])
    assert (tmp_path / "imports").read_text() == "x"


def test_a_worker_ends_as_a_process_of_its_own_would(start):
    run = start()
    assert run("sys.exit(7)")[0] == 7
    assert run("os.abort()")[0] == -signal.SIGABRT
    assert run("import subprocess\nprint(subprocess.call(['/bin/sh', '-c', 'exit 3']))") == (0, "3\n")
    assert run("import time\ntime.sleep(1000)", timeout=0.2)[0] is None
    assert run("print(os.getpid() == os.getsid(0), len(os.listdir('/proc/self/fd')))") == (0, "True 4\n")


@pytest.mark.parametrize(
    "library",
    ["raise ImportError", "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()"],
)
def test_a_server_that_cannot_import_or_fork_starts_no_worker(start, tmp_path, library):
    run = start(library)
    for _ in range(2):
        with pytest.raises(forking.ServerGone):
            run(f"open({str(tmp_path / 'started')!r}, 'w')")
    assert not (tmp_path / "started").exists()
