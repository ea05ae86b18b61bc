"""An MCP server that records every line that it receives. The tool's name selects its response.

It answers `tools/list` from `pages.json` beside that record, if the test has written one.
"""

import json
import sys
from pathlib import Path


def list_tools(request):
    path = Path(sys.argv[1]).with_name("pages.json")
    if not path.exists():
        return {"error": {"code": -32601, "message": "Method not found"}}
    pages, index = json.loads(path.read_text()), int(request["params"].get("cursor", 0))
    if "error" in pages[index]:
        return pages[index]
    return {"result": pages[index] | ({"nextCursor": str(index + 1)} if pages[index + 1 :] else {})}


def make_response(request):
    if request["method"] == "tools/list":
        return json.dumps({"id": request["id"], **list_tools(request)})
    params, result = request.get("params", {}), {"content": [], "echo": request.get("params", {}).get("arguments")}
    match params.get("name"):
        case "die":
            sys.exit(3)
        case "hang":
            return '{"jsonrpc":"2.0","method":"started"}'
        case _ if "error" in params.get("_meta", {}):
            return json.dumps({"id": request["id"], "error": params["_meta"]["error"]})
        case _ if "notify" in params:
            print(json.dumps(params["notify"]))
        case "return_meta":
            result = params["_meta"]
        case "ask" if "requestState" not in params:
            result = {"resultType": "input_required", "requestState": "1"}
    return f'{{ "result" :{json.dumps(result)},"id":{json.dumps(request["id"])}, "odd": 1.10 }}'


with Path(sys.argv[1]).open("ab", buffering=0) as received:
    for line in sys.stdin.buffer:
        received.write(line)
        message = json.loads(line) if line.strip() else {}
        if isinstance(message, list):
            print(f"[{','.join(map(make_response, message))}]", flush=True)
        elif "id" in message and "method" in message:
            print(make_response(message), flush=True)
