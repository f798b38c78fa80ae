"""Packs the sources into one file, the same bytes on every run: python zipapp/build.py [OUT]"""

from __future__ import annotations

import io
import os
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def archive() -> bytes:
    """Returns the archive.

    It holds only source, so that a reviewer reads all that runs. It is not compressed, since zlib's
    output differs between versions.
    """
    paths = [*ROOT.glob("afclaude*.py"), *ROOT.glob("afclaude_*/**/*.py")]
    sources = {path.relative_to(ROOT).as_posix(): path for path in paths}
    sources["__main__.py"] = ROOT / "zipapp" / "__main__.py"
    packed = io.BytesIO()
    packed.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(packed, "w") as members:
        for name, path in sorted(sources.items()):
            member = zipfile.ZipInfo(name)
            member.create_system = 3  # Unix, on whichever system it is built
            member.external_attr = 0o644 << 16
            members.writestr(member, path.read_bytes().replace(b"\r\n", b"\n"))
    return packed.getvalue()


def main() -> None:
    out = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "dist" / "afclaude.pyz"
    temporary = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(archive())
        temporary.chmod(0o755)
        temporary.replace(out)
    except OSError as error:
        sys.exit(f"Cannot write {out}: {error.strerror}.")
    print(out)


if __name__ == "__main__":
    main()
