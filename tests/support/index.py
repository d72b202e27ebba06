"""A package index on loopback, with wheels that hold little more than their metadata."""

import contextlib
import functools
import http.server
import re
import threading
import zipfile


def add_wheel(index, name, version, tag="py3-none-any", requires=(), files=None):
    stem = f"{name.replace('-', '_')}-{version}"
    extras = sorted({extra for line in requires for extra in re.findall(r"extra == '([\w-]+)'", line)})
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"]
    metadata += [f"Requires-Dist: {line}\n" for line in requires] + [f"Provides-Extra: {extra}\n" for extra in extras]
    (index / name).mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(index / name / f"{stem}-{tag}.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "".join(metadata))
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
        for path, content in (files or {}).items():
            wheel.writestr(path, content)


class _Handler(http.server.SimpleHTTPRequestHandler):
    """A folder's listing is a valid page of a simple index."""

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def serve(folder):
    """Gives the server, with its `url`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder)) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
