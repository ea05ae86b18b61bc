"""Does the imports and builds the caches that every call needs, once, before the server forks."""

from importlib import import_module
from pathlib import Path
from typing import Any, cast

from ledger.adapters.hook.shell.analyzer import load_grammar
from ledger.backends import get_backend
from ledger.core.format.fields import Model
from ledger.core.format.versions import FORMATS
from ledger.core.state import Storage, ZoneState
from ledger.storage import tables
from ledger.storage.home import Home


def preload_modules(home: Path) -> None:
    get_backend(Home.find(home))
    for module in ("ledger.adapters.hook.gate", "psutil", "subprocess"):
        import_module(module)
    load_grammar("bash")
    load_grammar("powershell")
    _build_model_schemas(Model)
    ZoneState(b"", "", cast(Storage, _CodecBuilder()))
    for record_format in FORMATS.values():
        _ = record_format.marker, record_format.kinds, record_format.get_record_schema("Header")


def _build_model_schemas(model: type[Model]) -> None:
    for subclass in model.__subclasses__():
        subclass.model_rebuild()
        _build_model_schemas(subclass)


class _CodecBuilder:
    """A stub of a zone's storage that builds the codec of each table's row type."""

    def get_table(self, name: str, key: type, row: type) -> dict[Any, Any]:
        tables.get_codec(row)
        return {}
