"""The fuzz target for the hook's analysis of shell commands and patches."""

from contextlib import suppress

from ledger.adapters.hook.patches import apply_section, find_patch_accesses
from ledger.adapters.hook.shell.analyzer import find_commands
from ledger.adapters.hook.shell.command_forms import list_command_forms
from ledger.errors import InvalidInput


class ShellTarget:
    """A command line or a patch. Nothing is run; it is analyzed, or refused as InvalidInput."""

    def __init__(self, home):
        self.directory = home.path

    def generate_seeds(self):
        return [
            b"cd a && env X=1 git -C b push; sh -c 'echo $(ls) > out' | xargs rm",
            b"cat <<'EOF' | bash\nfor f in a b; do sed -i s/x/y/ \"$f\"; done\nEOF",
            b"& git push; Set-Content -Path a.txt -Value (Get-Date)",
            b"*** Begin Patch\n*** Update File: a.py\n@@\n-old\n+new\n*** End Patch",
        ]

    def __call__(self, data):
        text = data.decode(errors="replace")
        for dialect in ("bash", "powershell"):
            with suppress(InvalidInput):
                list_command_forms(find_commands(text, self.directory, dialect))
        with suppress(InvalidInput):
            list(find_patch_accesses(text, self.directory))
            apply_section(text, b"old\n")
