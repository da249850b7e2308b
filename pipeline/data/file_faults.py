"""Recognises what a failed download, checkout or copy leaves in place of a binary file."""

from __future__ import annotations

import re


def wrong_content(head: bytes) -> tuple[str, str] | None:
    """From a file's first bytes: what it is instead, and what to do about it."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        return "is empty", "download or copy it again"
    if text.startswith((b"version https://git-lfs", b"version https://hawser")):
        return "is a Git LFS pointer, not the file that it points to", "run `git lfs pull`"
    if head.startswith(b"\x00\x05\x16\x07"):
        return "is the metadata that macOS leaves beside a file", "use the file whose name has no `._`"
    if re.match(rb"<(!doctype html|html|head|body|!--|\?xml)", text):
        return "is an HTML page, as a download that met a login or an error leaves", "download the file itself"
    return None
