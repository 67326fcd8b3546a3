"""What nvidia-smi says about one GPU."""

import re
import subprocess

_COUNTERS = {
    "uncorrected_ecc_errors": "ecc.errors.uncorrected.volatile.total",
    "row_remapping_pending": "remapped_rows.pending",
    "row_remapping_failed": "remapped_rows.failure",
}
_VERSIONS = {"driver": "driver_version", "VBIOS": "vbios_version"}
_SECONDS_TO_ANSWER = 20


def clock_events(gpu: str) -> int | None:
    """Return the mask of the reasons why the clock is held back now."""
    # Drivers before 535 know only the second name.
    for field in ("clocks_event_reasons.active", "clocks_throttle_reasons.active"):
        text = _query(gpu, field)
        if text and re.fullmatch("0x[0-9a-fA-F]+", text):
            return int(text, 16)
    return None


def error_counts(gpu: str) -> dict[str, int]:
    """Return the counters that this GPU and driver have."""
    counts = {}
    for name, field in _COUNTERS.items():
        text = _query(gpu, field) or ""
        if text in ("Yes", "No"):
            counts[name] = int(text == "Yes")
        elif text.isdecimal():
            counts[name] = int(text)
    return counts


def versions(gpu: str) -> dict[str, str]:
    return {name: text for name, field in _VERSIONS.items() if (text := _query(gpu, field))}


def _query(gpu: str, field: str) -> str | None:
    """Ask for one field, since one that the driver does not know fails a whole query."""
    command = ["nvidia-smi", f"--id={gpu}", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=_SECONDS_TO_ANSWER, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return None
    text = done.stdout.strip()
    return None if "N/A" in text or text.startswith("[") else text
