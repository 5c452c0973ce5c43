"""An SDK as a wheel, a Python, or behind a command prefix."""

import json
import subprocess
import sys
import zipfile

import pytest
import tomli

from tests.project import BIN, wrapped

SCRIPT = "import sys\ndef main():\n    open(sys.argv[2], 'w').write(open(sys.argv[1]).read() + '{}')\n"
# As a container would: another environment, another folder unless told, and the words after its own as the command.
PREFIX = '#!/bin/sh\necho started >> "$0.log"\ncd "$1" && shift && exec env -i PATH=/usr/bin:/bin "$@"\n'


def wheel(folder, text):
    path, record = folder / "acme-1-py3-none-any.whl", "acme-1.dist-info"
    files = {
        "acme/__init__.py": SCRIPT.format(text),
        f"{record}/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n",
        f"{record}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{record}/entry_points.txt": "[console_scripts]\nacme-cc = acme:main\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | {f"{record}/RECORD": "".join(f"{name},,\n" for name in files)}).items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def acme(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_ENVS_DIR", str(tmp_path / "envs"))
    project.write("modelmake.toml", "[sdk.acme]")
    project.recipe(wrapped(script='acme-cc "$1" "$2"', extra='sdk = "acme"'))
    return project


@pytest.fixture
def python(tmp_path):
    """Without uv's cache, to which the installed files would be links. A test edits one."""
    for arguments in (
        ("venv", "--no-project", "--python", sys.executable, "venv"),
        ("pip", "install", "--python", "venv", wheel(tmp_path, 1)),
    ):
        subprocess.run([BIN / "uv", "-q", "--no-cache", *arguments], cwd=tmp_path, check=True)
    return tmp_path / "venv/bin/python"


@pytest.fixture
def prefix(tmp_path):
    (tmp_path / "box").write_text(PREFIX)
    (tmp_path / "box").chmod(0o755)
    return tmp_path / "box"


def digest(project):
    return tomli.loads((project / "modelmake.lock").read_text())["sdk"]["acme"]["digest"]


def test_a_wheel_is_installed_once_and_another_reruns_the_tool(acme, tmp_path):
    env = {"MODELMAKE_SDK_ACME": str(wheel(tmp_path, 1))}
    assert "installing acme, once" in acme.doit(env=env)
    acme.write("model.txt", "new\n")
    assert "installing" not in acme.doit(env=env)
    wheel(tmp_path, 2)
    acme.modelmake("lock", env=env)
    acme.doit(env=env)
    assert acme.result() == "new\n2"


def test_a_python_is_known_by_its_packages_here_or_behind_a_prefix(acme, python, prefix):
    acme.doit(env={"MODELMAKE_SDK_ACME": str(python)})
    assert acme.result() == "weights\n1"
    assert acme.ran(env={"MODELMAKE_SDK_ACME": str(python.parents[1])}) == []
    acme.write("model.txt", "new\n")
    assert acme.ran(env={"MODELMAKE_SDK_ACME": str(python), "MODELMAKE_SDK_ACME_COMMAND": f"{prefix} '{{work}}'"})

    next(python.parents[1].glob("lib/*/site-packages/acme/__init__.py")).write_text(SCRIPT.format(2))
    assert "but modelmake.lock has" in acme.doit(env={"MODELMAKE_SDK_ACME": str(python)}, status=3)


def test_behind_a_prefix_a_folder_has_the_same_identity_and_is_looked_at_only_to_run(acme, prefix, tmp_path):
    tool = tmp_path / "sdk/bin/acme-cc"
    tool.parent.mkdir(parents=True)
    tool.write_text('#!/bin/sh\n(cat "$1"; echo "${HOME:-no home}") > "$2"\n')
    tool.chmod(0o755)
    (tmp_path / "sdk/twin").hardlink_to(tool)
    (tmp_path / "sdk/dangling").symlink_to("gone")
    acme.modelmake("lock", env={"MODELMAKE_SDK_ACME": str(tmp_path / "sdk")})
    as_folder = digest(acme)
    (acme / "modelmake.lock").unlink()

    acme.write(
        "modelmake.toml", f'[sdk.acme]\npath = "{tmp_path}/sdk"\ncommand = {json.dumps([str(prefix), "{work}"])}'
    )
    acme.doit()
    assert (acme.result(), digest(acme)) == ("weights\nno home\n", as_folder)
    starts = (tmp_path / "box.log").read_text()
    assert acme.ran() == []
    assert (tmp_path / "box.log").read_text() == starts

    tool.write_text("#!/bin/sh\n")
    acme.write("model.txt", "new\n")
    assert "but modelmake.lock has" in acme.doit(status=3)
    acme.edit("/sdk", "/elsewhere", "modelmake.toml")
    assert "cannot be read in" in acme.doit(status=3)
    prefix.unlink()
    assert "which is not installed" in acme.doit(status=3)
