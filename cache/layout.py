"""Names the folders of a store. The local store and every remote are laid out alike."""

BLOBS, ENTRIES, SCRATCH = "blobs", "entries", "tmp"


def path_of(kind: str, name: str) -> str:
    return f"{kind}/{name[:2]}/{name}"
