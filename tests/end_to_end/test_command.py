import json

import pytest

from tests.project import wrapped

RESULT = "build/a/cpu-int8/a.txt"


def test_a_wrapped_tool_fits_every_stage_and_runs_once(project, tmp_path):
    project.write("tools/step.sh", f'#!/bin/sh\necho $1 >> {tmp_path}/runs\n(cat "$2"; echo $1) > "$3"\n')
    project.write("data/one.bin", "1")
    project.write("data/two.bin", "2")
    project.recipe("""
        targets = ["imx93"]
        source.path = "model.txt"
        calibration.files = "data"
        [export]
        driver = "command"
        run = ["tools/step.sh", "exported", "{input}", "{output}"]
        inputs = "tools"
        [converter]
        driver = "command"
        run = ["sh", "-c", "cat {input} {calibration}/* > {output}"]
        [compiler]
        driver = "command"
        run = ["sh", "tools/step.sh", "{target}-{precision}", "{input}", "{output}"]
        inputs = ["tools/step.sh"]
        output = "model.bin"
        tool = "acme-cc 2.1"
        [validate]
        driver = "command"
        run = ["sh", "-c", "grep -q imx93 {input} && echo '{\\"cosine\\": 0.5, \\"fps\\": 30}' > {output}"]
        min_cosine = 0.4
    """)
    assert project.ran() == ["export/export", "quantize/quantize", "compile/compile", "validate/validate"]
    assert (project / "build/a/imx93-int8/model.bin").read_text() == "weights\nexported\n12imx93-int8\n"
    manifest = project.manifest("a/imx93-int8")
    assert (manifest["artifact"], manifest["metrics"]) == ("model.bin", {"cosine": 0.5, "fps": 30})
    assert (manifest["placement"]["evidence"], manifest["precision"]) == ("unknown", None)

    project.edit("0.4", "0.6", "recipes/a.toml")
    assert project.ran(status=1) == []
    assert (tmp_path / "runs").read_text() == "exported\nimx93-int8\n"
    project.edit("acme-cc 2.1", "acme-cc 2.2", "recipes/a.toml")
    assert project.ran(status=1) == ["compile/compile"]
    assert project.reason("compile") == "tool: acme-cc 2.1 -> acme-cc 2.2"
    project.append("# edited", "tools/step.sh")
    assert project.ran(status=1) == ["export/export", "compile/compile"]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("seq 100; echo out of licences >&2; exit 7", "sh exited with status 7"),
        ("true", "exited with status 0, but wrote no file"),
        (': > "$2"', "left model.txt empty"),
        ("kill -9 $$", "was ended by signal 9"),
        ("sleep 1000", "was stopped after 3 s"),
    ],
)
@pytest.mark.heavy
def test_a_failed_tool_leaves_only_its_log_and_is_not_cached(project, script, cause):
    project.recipe(wrapped())
    project.doit()
    project.recipe(wrapped(script=script, extra="timeout = 3" if "sleep" in script else ""))
    printed = project.doit(status=2)
    assert cause in printed
    assert "Log: build/a/cpu-int8/compile.log" in printed
    assert ("| out of licences" in printed) == ("licences" in script)
    assert "| 50\n" not in printed
    assert project.files("a/cpu-int8") == ["compile.log", "manifest.json"]
    assert project.manifest("a/cpu-int8")["passed"] is False
    assert not list(project.store.glob("tmp/*/"))
    assert project.ran(status=2) == ["compile/compile"]


def test_a_failed_variant_does_not_stop_the_others(project):
    project.recipe(wrapped(script="exit 1"), "a")
    project.recipe(wrapped(), "b")
    project.doit("-n", 1, status=2)
    assert project.manifest("b/cpu-int8")["passed"]


def test_a_missing_program_is_named(project):
    project.recipe(wrapped().replace('["sh", "-c"', '["no-such-compiler", "-c"'))
    assert '"no-such-compiler" cannot be run' in project.doit(status=3)


def test_a_tool_sees_only_its_inputs_and_the_variables_listed(project):
    project.write("secret.txt", "")
    project.recipe(wrapped(script='(ls -A; env; echo x > "$1") > out; mv out "$2"', extra='env = ["LICENCE"]'))
    project.doit(env={"LICENCE": "27000@here", "TOKEN": "hush"})
    seen = (project / RESULT).read_text()
    assert "LICENCE=27000@here" in seen
    assert not any(word in seen for word in ("secret.txt", "hush", str(project.root)))
    assert (project / "model.txt").read_text() == "weights\n"


def test_arguments_reach_the_tool_as_they_were_written(project):
    words = ["a b", "$(id)", "${input}", "{print $1}", "*", "é'\""]
    run = json.dumps(["sh", "-c", 'printf "%s\\n" "$@" > {output}', "sh", *words])
    project.recipe(wrapped().partition("run =")[0] + f"run = {run}")
    project.doit()
    assert (project / RESULT).read_text().splitlines() == words


def test_a_changed_program_on_the_path_reruns(project, tmp_path):
    tool = tmp_path / "bin" / "acme"
    tool.parent.mkdir()
    project.recipe(wrapped().partition("run =")[0] + 'run = ["acme", "{output}"]')
    for version in "12":
        tool.write_text(f'#!/bin/sh\necho {version} > "$1"\n')
        tool.chmod(0o755)
        project.doit(env={"PATH": f"{tool.parent}:/usr/bin:/bin"})
        assert (project / RESULT).read_text() == f"{version}\n"


@pytest.mark.parametrize(("script", "cause"), [("exit 1", "status 1"), ("echo [] > {output}", "not a JSON object")])
def test_a_validator_that_fails_or_writes_no_object_fails_the_build(project, script, cause):
    project.recipe(f'{wrapped()}\n[validate]\ndriver = "command"\nrun = ["sh", "-c", "{script}"]')
    assert cause in project.doit(status=2)
    assert project.manifest("a/cpu-int8")["passed"] is False


def test_a_wrapped_compiler_is_measured_on_the_quantized_model_and_places_nothing(built):
    built.append('[compiler]\ndriver = "command"\nrun = ["sh", "-c", "gzip < {input} > {output}"]\noutput = "m.gz"')
    assert built.ran() == ["compile/compile"]
    assert "* measured on the quantized model" in built.doit()
    assert (built.manifest()["measured_on"], built.manifest()["precision"]) == ("quantized", "int8")
    built.edit("min_top1_agreement", "max_cpu_ops = 0\nmin_top1_agreement")
    assert "cpu_ops was not measured" in built.doit(status=1)


def test_a_wrapped_exporter_feeds_the_built_in_tools(built):
    built.append('[export]\ndriver = "command"\nrun = ["cp", "{input}", "{output}"]\noutput = "made.onnx"')
    before = built.manifest()
    assert built.ran() == ["export/export"]
    assert (built.manifest()["digest"], built.manifest()["metrics"]) == (before["digest"], before["metrics"])
