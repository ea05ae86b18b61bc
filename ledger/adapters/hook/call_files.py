"""The files of one tool call, by their resource names."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ledger.adapters.hook.access import READ_MODES, AccessMode
from ledger.adapters.hook.checkout import ABSENT, Checkout, resolve_real_path
from ledger.adapters.hook.patches import apply_section
from ledger.adapters.hook.protocol import HookEvent

_WRITE_MODES_BY_STRICTNESS = ("append", "edit", "overwrite", "replace")


@dataclass
class CallFiles:
    paths: dict[str, Path] = field(default_factory=dict)  # resolved
    reads: dict[str, bool] = field(default_factory=dict)  # True if the file is shown whole
    writes: dict[str, AccessMode] = field(default_factory=dict)
    patches: dict[str, str] = field(default_factory=dict)
    path_forms: dict[str, list[str]] = field(default_factory=dict)  # for policy to match

    @classmethod
    def resolve(cls, event: HookEvent, checkout: Checkout) -> CallFiles:
        files = cls()
        for given_path, mode, patch in dict.fromkeys(event.find_accesses()):
            resource = files._add_path(checkout, given_path)
            if event.is_remote:
                continue
            if mode in READ_MODES:
                files.reads[resource] = files.reads.get(resource, False) or mode == "read"
            else:
                files.writes[resource] = max(
                    mode, files.writes.get(resource, mode), key=_WRITE_MODES_BY_STRICTNESS.index
                )
            if patch:
                files.patches[resource] = patch
        for link in sorted(checkout.find_hard_links(map(files.paths.__getitem__, files.writes))):
            files.writes.setdefault(files._add_path(checkout, link), "edit")
        return files

    def select_writes(self, *modes: AccessMode) -> list[str]:
        return [resource for resource, mode in self.writes.items() if mode in modes]

    def predict_versions(self, checkout: Checkout) -> dict[str, str]:
        """The version that each patched file will have, where the patch determines it."""
        versions = {}
        for resource, section in self.patches.items():
            path = self.paths[resource]
            if section.lstrip().startswith("*** Delete File"):
                versions[resource] = ABSENT
            elif (content := apply_section(section, path.read_bytes() if path.is_file() else b"")) is not None:
                versions[resource] = checkout.compute_version(path, [content])
        return versions

    def _add_path(self, checkout: Checkout, given_path: Path) -> str:
        path = resolve_real_path(given_path)
        resource = checkout.get_resource_name(path)
        self.paths[resource] = path
        # A rule on a directory also covers a symlink in it.
        forms = [*checkout.list_path_forms(path), *checkout.list_path_forms(Path(os.path.normpath(given_path)))]
        self.path_forms[resource] = list(dict.fromkeys([*self.path_forms.get(resource, ()), *forms]))
        return resource
