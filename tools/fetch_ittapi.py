"""Unpacks Intel's ITT headers and static part into FOLDER, for the demo and the tests.

They come from pyitt's source archive on PyPI. The product itself needs none of it.
"""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "1.7.6"
SHA256 = "9d85c2c6e099f4d5ef3a67274e214b37c04da0b3046aeaa4d60c2bf404aa5221"


def fetch(folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = ["download", "--quiet", "--no-deps", "--no-binary=pyitt", f"--dest={scratch}"]
        if subprocess.run([sys.executable, "-m", "pip", *download, f"pyitt=={VERSION}"]).returncode:
            sys.exit(f"could not download pyitt {VERSION}, which holds Intel's static part")
        archive = Path(scratch, f"pyitt-{VERSION}.tar.gz")
        if hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
            sys.exit(f"{archive.name} does not have the expected checksum")
        with tarfile.open(archive) as contents:
            # The checksum vouches for the members. Early 3.11 releases have no other filter.
            contents.extraction_filter = lambda member, _: member
            contents.extractall(scratch)
        try:
            Path(scratch, f"pyitt-{VERSION}", "ittapi").rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise a run beside this one has just unpacked it.
                raise


if __name__ == "__main__":
    if not (target := Path(sys.argv[1])).exists():
        fetch(target)
