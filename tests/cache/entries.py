from cache.entry import Entry

KEY = "ab" * 16


def blob_of(store, content):
    with store.workspace() as folder:
        (folder / "made").write_bytes(content)
        return store.add(folder / "made")


def entry_of(store, content, key=KEY, log=b"log"):
    """Its blobs are stored; it is not."""
    return Entry(key, {"out": blob_of(store, content)}, {"note": 1}, blob_of(store, log), "linux")
