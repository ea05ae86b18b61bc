"""Fuzz targets for what an MCP client and server send."""

import copy
import json

from ledger.adapters.mcp import messages
from ledger.adapters.mcp.validation import find_violation
from ledger.calls.json_schema import apply_schema, has_unresolved_reference, list_property_names


class SchemaTarget:
    """A JSON array of a schema and arguments. Neither is modified, and no argument is lost."""

    def __init__(self, home):
        pass

    def generate_seeds(self):
        properties = {
            "a": {"type": ["integer", "null"], "default": 1, "multipleOf": 2},
            "b": {"anyOf": [{"type": "number"}, {"type": "string", "format": "date"}], "enum": [1.5]},
            "c": {"type": "array", "prefixItems": [{"type": "boolean", "const": True}], "items": {"$ref": "#"}},
            "d": {"allOf": [{"$ref": "#/properties/b/anyOf/0"}], "additionalProperties": {"type": "object"}},
        }
        for arguments in ({}, {"a": "4", "b": "1.5"}, {"c": '["true", {"a": "null"}]', "d": "2"}):
            yield json.dumps([{"properties": properties, "required": ["a"]}, arguments]).encode()

    def __call__(self, data):
        try:
            parsed = json.loads(data)
            original = copy.deepcopy(parsed)
        except ValueError, RecursionError:
            return
        match parsed:
            case [dict(schema), dict(arguments)]:
                assert apply_schema(arguments, schema).keys() >= arguments.keys()
                assert apply_schema(arguments, schema, add_defaults=False).keys() == arguments.keys()
                find_violation(arguments, schema)
                has_unresolved_reference(schema)
                list_property_names(schema, list(arguments))
                assert repr(parsed) == repr(original)


class LineTarget:
    """A client's line. Each message in it is forwarded as it was parsed, or the line gets a well-formed error."""

    def __init__(self, home):
        pass

    def generate_seeds(self):
        call = b'{"id":1,"method":"tools/call","params":{"name":"pay","arguments":{"n":1.10},"_meta":{}}}'
        return [call, b'[%b, {"method":"x"}]' % call, b'{"id":"a","Method":"ping","id":NaN}', b'{"id":2,"result":{}}']

    def __call__(self, data):
        messages.parse_server_line(data)
        try:
            parsed = messages.parse_client_line(data)
        except ValueError as error:
            reply = messages.parse_client_line(messages.encode_rejection(data, str(error)))
            assert all(each.error for each in (reply if isinstance(reply, list) else [reply]))
            return
        for message in parsed if isinstance(parsed, list) else [parsed]:
            assert json.loads(message.line) == message.fields
