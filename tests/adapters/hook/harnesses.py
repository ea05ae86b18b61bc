"""The real Claude Code and Codex, driven by a scripted model on loopback.

A script is a generator. It yields each tool call as `(name, arguments)`, and is sent the text that the harness gave the
model as that call's result.
"""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

from filelock import FileLock
from platformdirs import user_cache_path

TIMEOUT_SECONDS = 240


def install_package(package, binary_pattern):
    """Install an npm package into the user's cache, once, and return the binary of its platform package."""
    directory = user_cache_path("evidence-ledger-tests", ensure_exists=True) / package.rpartition("/")[2]
    with FileLock(f"{directory}.lock"):
        if not (directory / "ready").exists():
            options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", directory]
            subprocess.run(["npm", "install", *options, package], check=True)
            (directory / "ready").touch()
    return min(directory.glob(f"node_modules/{binary_pattern}"))


class ScriptedModel(ThreadingHTTPServer):
    def __init__(self, harness, script):
        super().__init__(("127.0.0.1", 0), ModelRequestHandler)
        self.harness, self.script = harness, script
        self.call_id = self.error = None
        self.is_finished = False

    def get_next_call(self, request):
        """The script's next `(id, name, arguments)`, or None to end the turn."""
        if self.is_finished or not request.get("tools"):  # a request without tools asks for a title or a summary
            return None
        try:
            result = self.harness.get_tool_result(request, self.call_id) if self.call_id else None
            self.call_id = f"call_{uuid4().hex}"
            return self.call_id, *self.script.send(result)
        except StopIteration:
            pass
        except Exception as error:
            self.error = error
        self.is_finished = True
        return None


class ModelRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in self.server.harness.make_events(self.server.get_next_call(request)):
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


@contextmanager
def serve_model(harness, script):
    with ScriptedModel(harness, script) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()


def run_script(harness, script, checkout, home):
    """Run one session in `checkout` with a new `home`, and raise whatever `script` raised."""
    home.mkdir()
    with serve_model(harness, script) as model:
        command, variables = harness.make_command(f"http://127.0.0.1:{model.server_port}", checkout, home)
        environment = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(home), "LEDGER_HOOK_COLD": "1"} | variables
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        process = subprocess.run(command, cwd=checkout, env=environment, timeout=TIMEOUT_SECONDS, **streams)
    if model.error:
        raise model.error
    assert (process.returncode, model.is_finished) == (0, True), process.stdout
    return process.stdout


class ClaudeCode:
    name = "claude"
    settings_path = ".claude/settings.local.json"

    def make_command(self, url, checkout, home):
        binary = install_package("@anthropic-ai/claude-code@2.1.359", "@anthropic-ai/claude-code-*/claude")
        variables = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "scripted",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        permissions = ["--permission-mode", "default", "--allowedTools", "Bash,Read,Edit,Write"]
        return [binary, "--print", "Follow the script.", *permissions], variables

    def make_shell_call(self, command):
        return "Bash", {"command": command}

    def make_read_call(self, path):
        return "Read", {"file_path": str(path)}

    def make_edit_call(self, path, old, new):
        return "Edit", {"file_path": str(path), "old_string": old, "new_string": new}

    def get_tool_result(self, request, call_id):
        contents = (message["content"] for message in request["messages"] if isinstance(message["content"], list))
        (block,) = (block for content in contents for block in content if block.get("tool_use_id") == call_id)
        return str(block["content"])

    def make_events(self, call):
        if call:
            block = {"type": "tool_use", "id": call[0], "name": call[1], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "scripted"}
        return [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]


CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1", wire_api = "responses" }}
projects."{checkout}".trust_level = "trusted"
"""


class Codex:
    name = "codex"
    settings_path = ".codex/hooks.json"

    def make_command(self, url, checkout, home):
        binary = install_package("@openai/codex@0.177.4", "@openai/codex-*/vendor/*/bin/codex")
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url, checkout=checkout))
        options = ["--dangerously-bypass-hook-trust", "--sandbox", "danger-full-access"]
        return [binary, "exec", *options, "Follow the script."], {}

    def make_shell_call(self, command, **options):
        return "exec_command", {"cmd": command, "login": False, **options}

    def make_read_call(self, path):
        return self.make_shell_call(f"cat {path}")

    def make_edit_call(self, path, old, new):
        return "apply_patch", f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch\n"

    def get_tool_result(self, request, call_id):
        (item,) = (item for item in request["input"] if item.get("call_id") == call_id and "output" in item)
        return str(item["output"])

    def make_events(self, call):
        if not call:
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
        elif isinstance(call[2], str):
            item = {"type": "custom_tool_call", "call_id": call[0], "name": call[1], "input": call[2]}
        else:
            item = {"type": "function_call", "call_id": call[0], "name": call[1], "arguments": json.dumps(call[2])}
        response = {"id": f"resp_{uuid4().hex}"}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": response},
        ]
