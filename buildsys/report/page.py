"""`build/report.html` shows all that `build/` holds on one page. Writing it reads files, and starts no tool.

Whatever goes into the templates is escaped as text, unless it is one of our own figures.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from buildsys.build.builder import Builder
from buildsys.build.leftovers import note_written
from buildsys.manifest import wording
from buildsys.manifest.document import NOT_MEASURED, Manifest
from buildsys.manifest.outgoing import without_log
from buildsys.project.layout import BUILD, PAGE, STAGE_TABLES
from buildsys.project.plan import Plan
from buildsys.report import placement
from buildsys.report.figures import Figures
from buildsys.report.variants import Variant, gather, tally
from buildsys.text import counted, printable
from buildsys.verdict.limits import judged_in
from cache.digest import digest_bytes


def write(builder: Builder) -> None:
    """Raises Mistake or OSError."""
    found = gather(builder)
    builder.folders.own.write(BUILD, {PAGE: render(builder.plan, found).encode()})
    note_written(builder.plan, builder.folders.own, f"{BUILD}/{PAGE}")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in tally(found).items())
    builder.listener.say(f"wrote {BUILD}/{PAGE}: {counts or 'nothing is built'}")


_MOST_OPEN = 4
_MOST_COLUMNS = 6


def _visible(value: Any) -> Any:
    return printable(value) if type(value) is str and not value.isprintable() else value


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"show": wording, "accuracy": wording.accuracy, "share": wording.npu_share, "counted": counted}
    templates.globals |= {"without_log": without_log}
    templates.globals |= {"causes": placement.causes, "measurements": _measurements, "tables": STAGE_TABLES}
    return templates


def render(plan: Plan, variants: Sequence[Variant]) -> str:
    """A recipe that has none of the `variants` is only named."""
    templates = _templates()
    figures = Figures(plan, templates)
    matrix: dict[str, dict[str, list[tuple[int, Variant]]]] = {}
    for number, each in enumerate(variants):
        matrix.setdefault(each.planned.recipe, {}).setdefault(each.planned.variant.target, []).append((number, each))
    targets = list(dict.fromkeys(target for row in matrix.values() for target in row))
    built = [number for number, each in enumerate(variants) if each.manifest]
    wrong = [number for number, each in enumerate(variants) if each.wrong]
    body = templates.get_template("body.html").render(
        project=plan.root.name,
        variants=variants,
        tally=tally(variants),
        matrix=matrix,
        manual=[name for name in plan.recipes if name not in matrix],
        targets=targets,
        columns=len(targets) <= _MOST_COLUMNS,
        opened={*built, *wrong} if len(built) <= _MOST_OPEN else wrong[:_MOST_OPEN],
        figures=figures,
    )
    # No text in the page can hold the page's own digest, so only our script has this.
    nonce = digest_bytes(body.encode())
    return templates.get_template("page.html").render(
        project=plan.root.name, body=Markup(body), nonce=nonce, figures=figures
    )


class _Row(NamedTuple):
    name: str
    value: str
    interval: str
    limit: str
    missed: bool


def _measurements(manifest: Manifest) -> Iterator[_Row]:
    """Gives a row for each metric of accuracy, and for whatever else has a limit."""
    finite = manifest.changed(metrics=manifest.numbers)
    judged = judged_in(finite)
    for name in dict.fromkeys([*wording.accuracies(manifest), *(each.limit.metric for each in judged)]):
        value, own = finite.value(name), [each.limit for each in judged if each.limit.metric == name]
        bounds = (
            f"{'≥' if each.name.startswith('min_') else '≤'} {wording.limit(name, each.bound)}"
            + " (default)" * (each.name in manifest.default_limits)
            for each in own
        )
        shown = NOT_MEASURED if value is None else wording.against(name, value, (each.bound for each in own))
        missed = any(each.missed for each in judged if each.limit in own)
        yield _Row(name, shown, wording.span(manifest, name), ", ".join(bounds), missed)
