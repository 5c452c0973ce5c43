"""Tells whether a vendor's compiler has made a model its own."""

from typing import Any

from toolchains.formats.tflite import compiled


def compiled_by(suffix: str, model: Any) -> dict[str, Any] | None:
    """`model` is what the format of that suffix reads: a TFLite `Graph`, or an ONNX `ModelProto`."""
    if suffix == ".tflite":
        return made._asdict() if (made := compiled.recognise(model)) else None
    from toolchains.formats.onnx import context

    if not (found := context.read(model)):
        return None
    htp = f"HTP v{found.archs[-1]}" if found.archs else None
    return {
        "op": context.OP,
        "compiler": f"QAIRT {found.release}" if found.release else "QAIRT",
        "npu": "HTP",
        "config": f"{found.soc} ({htp})" if found.soc and htp else htp,
        **found._asdict(),
    }
