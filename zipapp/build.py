"""Packs the sources into one file, the same bytes on every run: python zipapp/build.py [OUT]"""

from __future__ import annotations

import io
import os
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def archive() -> bytes:
    """Source only, so that a reviewer reads all that runs. Uncompressed, since zlib's output differs between versions."""
    sources = {
        path.relative_to(ROOT).as_posix(): path
        for pattern in ("afclaude*.py", "afclaude_*/**/*.py")
        for path in ROOT.glob(pattern)
    }
    sources["__main__.py"] = ROOT / "zipapp" / "__main__.py"
    packed = io.BytesIO()
    packed.write(b"#!/usr/bin/env python3\n")
    with zipfile.ZipFile(packed, "w") as members:
        for name, path in sorted(sources.items()):
            member = zipfile.ZipInfo(name)
            member.create_system, member.external_attr = 3, 0o644 << 16
            members.writestr(member, path.read_bytes().replace(b"\r\n", b"\n"))
    return packed.getvalue()


def main() -> None:
    out = Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "dist" / "afclaude.pyz"
    draft = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(archive())
        draft.chmod(0o755)
        draft.replace(out)
    except OSError as error:
        sys.exit(f"Cannot write {out}: {error.strerror}.")
    print(out)


if __name__ == "__main__":
    main()
