import re

from tests.stand_ins import neutron_converter


def states(printed):
    return dict(re.split(r"  +", line, maxsplit=1) for line in printed.splitlines() if line)


def test_on_a_fresh_machine_it_says_what_will_install_and_what_is_missing(project, tmp_path):
    env = {"MODELMAKE_ENVS_DIR": str(tmp_path / "envs"), "MODELMAKE_REMOTE": "http://127.0.0.1:1/cache"}
    found = states(project.modelmake("doctor", env=env))
    assert found["vela"].startswith("installs on first use, about 90 MB")
    assert re.match(r"installs on first use: .*vela \(about \d+ MB\)", found["imx93"])
    assert "get it from NXP" in found["neutron"]
    assert found["imx95"].startswith("needs the SDK neutron")
    assert "cannot be reached" in found["remote"]
    assert not (tmp_path / "envs").exists() and not project.store.exists()


def test_after_a_build_it_says_what_is_ready(built, tmp_path):
    built.tool_python("vela")  # The example's build installs an older one.
    (tmp_path / "remote").mkdir()
    sdk = neutron_converter.install(tmp_path / "sdk")
    env = {"MODELMAKE_SDK_NEUTRON": str(sdk), "MODELMAKE_REMOTE": str(tmp_path / "remote")}
    built.modelmake("lock", env=env)
    found = states(built.modelmake("doctor", env=env))
    assert found["vela"] == "ready"
    # Few builds need the fallback converter, so it is there only if another test has run it.
    fallback = "installs on first use: onnx2tf (about 450 MB)"
    assert {found["imx93"], found["imx95"]} <= {"ready", fallback}
    assert found["neutron"] == f"ready: the folder {sdk}"
    assert "answers" in found["remote"] and " of at most 20.00 GB" in found["cache"]

    (sdk / "VERSION").write_text("4.0.0")
    found = states(built.modelmake("doctor", env=env))
    assert "run `modelmake lock`" in found["neutron"]
    assert found["imx95"].removesuffix(f"; {fallback}") == "needs the SDK neutron"
