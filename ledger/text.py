"""Escapes untrusted text for display."""


def escape_unprintable(text: str) -> str:
    """Escape the unprintable characters in `text`: controls, line breaks, direction overrides and zero-width marks."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)
