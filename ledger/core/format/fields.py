"""The base of every event, and the field types that carry the format's limits."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ledger.core.coordinates import PATTERN_REGEX, ZONE_REGEX
from ledger.errors import InvalidInput

MAX_NAME_LENGTH = 1024
MAX_TEXT_LENGTH = 65_536
MAX_ITEMS = 1000
MAX_TIME = 2**62  # microseconds; leaves headroom for Lamport time to increase without overflow
SECOND = 1_000_000

Id = Annotated[bytes, Field(min_length=16, max_length=16)]
Hash = Annotated[bytes, Field(min_length=32, max_length=32)]
PublicKey = Hash
Signature = Annotated[bytes, Field(min_length=64, max_length=64)]
Count = Annotated[int, Field(ge=0, le=MAX_TIME)]
Time = Annotated[int, Field(ge=-MAX_TIME, le=MAX_TIME)]
Ratio = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
ZoneName = Annotated[str, Field(pattern=f"^{ZONE_REGEX}$")]
Pattern = Annotated[str, Field(pattern=f"^{PATTERN_REGEX}$")]
Names = Annotated[list[Name], Field(max_length=MAX_ITEMS)]
Versions = Annotated[dict[Name, Name], Field(max_length=MAX_ITEMS)]
Attribute = bool | Annotated[float, Field(allow_inf_nan=False)] | Annotated[str, Field(max_length=MAX_NAME_LENGTH)]


class Model(BaseModel):
    """Validates strictly, because the Avro writer would coerce 1.9 to 1 and "no" to true."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        ser_json_bytes="hex",
        val_json_bytes="hex",
    )
    wire_name: ClassVar[str]  # the record's name in the Avro schemas, which is independent of the class name

    def __init_subclass__(cls, wire_name: str | None = None) -> None:
        super().__init_subclass__()
        if wire_name:
            cls.wire_name = wire_name


def convert_validation_error(error: ValidationError) -> InvalidInput:
    """Name each invalid field and its constraint. Values are omitted, because they may be large or secret."""
    messages = (f"{'.'.join(str(part)[:40] for part in each['loc'])}: {each['msg']}" for each in error.errors()[:3])
    return InvalidInput("; ".join(messages))
