"""Hands each action on to `calls`, which needs the converter's own Python."""

from __future__ import annotations

from toolchains.envs import sdk

_CALLS = "toolchains.vendors.mediatek.mtk_converter.calls"


def convert(**options: object) -> dict[str, object]:
    return sdk.call(_CALLS, "convert", **options)


def infer(**options: object) -> dict[str, object]:
    return sdk.call(_CALLS, "infer", **options)
