"""Opening a page in headless Chromium."""

import os
import shutil
import subprocess
import tempfile

import pytest

# On Ubuntu, only Chrome may open its sandbox, and the snap of Chromium cannot read /tmp.
_NAMES = ("google-chrome", "chromium", "chromium-browser")
_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def chromium(page, *flags):
    """Return what Chromium prints for a page, given flags such as --dump-dom."""
    program = next(filter(None, map(shutil.which, _NAMES)), None)
    if program is None:
        pytest.skip("needs Chromium")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = [program, *_FLAGS.split(), *as_root, f"--user-data-dir={profile}", *flags]
        command.append(page.resolve().as_uri())
        return subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=180
        ).stdout
