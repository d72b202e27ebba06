"""Small file trees for the probes."""

import os


def write_tree(root, files):
    """A name that ends in / is a folder, and a text that starts with #! a program."""
    for name, text in files.items():
        path = root / name
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if not name.endswith("/"):
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
            if text[:2] == "#!":
                os.chmod(path, 0o755)
    return root
