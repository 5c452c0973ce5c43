"""The reference's sections, in order."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from buildsys.project import pins
from buildsys.project.layout import STAGE_TABLES
from buildsys.project.problems import Problems
from buildsys.project.recipe import Recipe, Samples, validation_with
from buildsys.project.settings import SettingsFile
from buildsys.project.targets import LoadedTarget, Targets
from buildsys.reference.command_line import commands, variables
from buildsys.reference.keys import Key, code, keys_table, sentence, table, tables_of, toml
from toolchains.driver import Driver
from toolchains.metrics.table import metrics
from toolchains.options import Options
from toolchains.registry import drivers
from toolchains.targets import Target

_TRIED = {"real": "real", "stand-in": "stand-ins only", None: "not stated"}


def page() -> str:
    sections = {
        "Recipe keys": _recipe(),
        "Limits": _limits(),
        "Drivers": _drivers(),
        "Settings": _settings(),
        "Environment variables": _variables(),
        "Commands": _commands(),
        "Built-in targets": _targets(),
        "Target profiles": _profiles(),
        "Tool environments": _environments(),
    }
    contents = ", ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in sections)
    parts = ["# Reference", "`./doit reference` writes this page from the code. Do not edit it.", contents]
    for title, paragraphs in sections.items():
        parts += [f"## {title}", *paragraphs]
    return "\n\n".join(parts) + "\n"


def _tables(tables: Mapping[str, list[Key]]) -> Iterator[str]:
    for header, own in tables.items():
        if own:
            yield from [f"### `[{header}]`"] * bool(header)
            yield keys_table(own)


def _recipe() -> Iterator[str]:
    yield "[Recipes](recipes.md) shows how these fit together. `[validate]` takes the keys of `[calibration]`, too."
    yield from _tables(tables_of(Recipe))


def _limits() -> Iterator[str]:
    yield "These go in `[validate]`. See [the metrics](metrics.md), and [the default limits](validating.md#defaults)."
    yield keys_table([key for key in tables_of(validation_with())[""] if key not in tables_of(Samples)[""]])
    yield (
        "Either `min_` or `max_` makes a limit of a metric of the source, as in `min_source_top1_accuracy`, of any "
        "metric that your own function or validator reports, and of these:"
    )
    either = ((f"`{name}`", each.description) for name, each in metrics().items() if each.limit == "either")
    yield table(("Metric", "Meaning"), either)


def _drivers() -> Iterator[str]:
    yield (
        "A driver wraps one tool, and takes its options from its stage's table. The source picks the driver of "
        "`[export]`, and the [target](#built-in-targets) those of `[converter]` and `[compiler]`. `[validate]` has "
        "`compare`. In any of the four, `driver` names another. A target may change the defaults given here. "
        "Every driver takes:"
    )
    shared = tables_of(Options)[""]
    yield keys_table(shared)
    ours = {name: each for name, each in drivers() if each.steps and each.options.__module__.startswith("toolchains.")}
    stages = list(STAGE_TABLES)
    for name in sorted(ours, key=lambda name: [stages.index(stage) for stage in ours[name].steps]):
        driver, base = ours[name], _base(name, ours)
        listed = tables_of(ours[base].options)[""] if base else shared
        own = [key for key in tables_of(driver.options)[""] if key not in listed]
        about = f"It runs in {code(f'[{STAGE_TABLES[stage]}]' for stage in driver.steps)}."
        if files := [suffix for suffix in driver.suffixes if not suffix.endswith("/")]:
            about += f" It reads {code(files)}."
        if base:
            about += f" It takes the options of [`{base}`](#{base}), and these."
        elif driver.options.model_config.get("extra") == "allow":
            about += " It takes the options of the driver that the source turns out to need."
        yield from (f"### `{name}`", about)
        yield from [keys_table(own)] * bool(own)


def _base(name: str, among: Mapping[str, Driver]) -> str | None:
    """The driver whose options this one's extend, if they are too many to repeat."""
    parent = among[name].options.__base__
    bases = (other for other, each in among.items() if each.options is parent and len(each.options.model_fields) > 3)
    return next(bases, None)


def _settings() -> Iterator[str]:
    yield (
        "`modelmake.toml`, beside `dodo.py`, is optional. Without `dir` and `envs_dir`, results and tools are kept in "
        "`cache/` and `envs/` under `~/.cache/modelmake`. The remote `off` means none."
    )
    yield from _tables(tables_of(SettingsFile))


def _variables() -> Iterator[str]:
    yield table(("Variable", "Meaning"), ((f"`{name}`", meaning) for name, meaning in variables()))
    yield (
        "`NAME` is in capitals, with `_` for `-`. Other programs' variables are read for "
        "[remotes](credentials.md), [the hub](sources.md#the-hub-urls-and-archives) and "
        "[package mirrors](tools.md#locked-environments)."
    )


def _commands() -> Iterator[str]:
    yield "Builds are [`doit` commands](building.md#commands). `modelmake` does everything else."
    rows = []
    for command in commands():
        rows.append((f"`{command.name}`", "", sentence(command.summary)))
        rows += (("", f"`{written}`", text) for written, text in command.arguments.items())
    yield table(("Command", "Argument", "Meaning"), rows)


def _target_row(target: LoadedTarget) -> tuple[str, ...]:
    profile = target.profile
    tools = code(dict.fromkeys([profile.converter["driver"], profile.compiler["driver"]]))
    runtime, tried = profile.board().runtime or "", _TRIED[profile.tried]
    return f"`{target.name}`", profile.description, ", ".join(profile.precisions), tools, runtime, tried


def _target_options(target: LoadedTarget) -> str:
    stated = {**target.profile.converter, **target.profile.compiler}
    return code(f"{key} = {toml(value)}" for key, value in stated.items() if key != "driver")


def _targets() -> Iterator[str]:
    problems = Problems()
    known = Targets(Path(__file__).parent, problems)  # This folder has no targets of its own.
    targets = list(filter(None, map(known.get, known.buildable)))
    problems.raise_any()
    yield "The last column says what the tests run on the host. No target has been tried on a board."
    yield table(("Target", "Board", "Precisions", "Drivers", "Runtime", "Tools"), map(_target_row, targets))
    yield "### Options that targets set"
    yield table(
        ("Target", "Options"), ((f"`{each.name}`", text) for each in targets if (text := _target_options(each)))
    )
    yield "### Known BSPs"
    yield "These are the values of `bsp`, each with the runtime and the compiler's version that it picks."
    yield table(("Target", "Default", "Releases"), (_bsp_row(each) for each in targets if each.profile.bsps))


def _bsp_row(target: LoadedTarget) -> tuple[str, ...]:
    releases = []
    for name, bsp in target.profile.bsps.items():
        picked = [f"runtime {bsp.runtime}"] * bool(bsp.runtime) + [f"compiler {each}" for each in bsp.compiler.values()]
        releases.append(f"`{name}`" + f" ({', '.join(picked)})" * bool(picked))
    return f"`{target.name}`", target.profile.bsp or "", ", ".join(releases)


def _profiles() -> Iterator[str]:
    yield "These are the keys of [`targets/NAME.toml`](tools.md#your-own-targets)."
    yield from _tables(tables_of(Target))


def _environments() -> Iterator[str]:
    yield "Each is [installed](tools.md#locked-environments) when a build first needs it. The sizes are approximate."
    rows = []
    for name, environment in pins.environments().items():
        pinned = pins.shipped(environment)
        packages = ", ".join(map(" ".join, pinned.tool_versions.items()))
        rows.append((f"`{name}`", pinned.python, str(environment.megabytes or ""), packages))
    yield table(("Environment", "Python", "MB", "Chief packages"), rows)
