"""Gates each tool call in its own asyncio task, and forwards every other line unchanged."""

import asyncio
import signal
import subprocess
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from ledger.adapters.gate import ToolGate
from ledger.adapters.mcp import messages
from ledger.adapters.mcp.catalog import ToolCatalog, UnsupportedVersion
from ledger.adapters.mcp.messages import Id, Message, encode_batch, encode_error, encode_message, encode_refusal
from ledger.adapters.mcp.outcomes import DefaultsChanged, Suspensions, classify_failure, get_result, is_input_required
from ledger.adapters.mcp.pipes import LineWriter, read_lines
from ledger.adapters.mcp.tasks import ServerTasks, get_task
from ledger.adapters.mcp.translation import CallTranslator
from ledger.calls.call import ToolError
from ledger.errors import Refused

MAX_OPEN_REQUESTS = 1000
INPUT_TIMEOUT_SECONDS = 600  # for the client to continue a call after `input_required`
EXIT_TIMEOUT_SECONDS = 5

_OBSERVED_METHODS = ("tools/list", "tasks/get", "tasks/result", "tasks/cancel")


@dataclass
class _Request:
    """A request whose response the proxy intercepts."""

    message: Message
    response: asyncio.Future[Message] = field(default_factory=asyncio.Future)  # from the server
    reply: asyncio.Future[bytes] = field(default_factory=asyncio.Future)  # to the client; empty if it cancelled
    decided: asyncio.Event = field(default_factory=asyncio.Event)  # set once it is forwarded or refused
    task: asyncio.Task[None] | None = None


class Proxy:
    def __init__(
        self, gate: ToolGate, command: Sequence[str], client_in: IO[bytes], client_out: IO[bytes], conversation: str
    ) -> None:
        self._gate = gate
        self._translator = CallTranslator(command, conversation)
        self._suspensions, self._server_tasks = Suspensions(), ServerTasks()
        self._observed_requests: dict[Id | None, Message] = {}  # forwarded; their responses update the caches
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._process.stdin
        assert self._process.stdout
        self._client_stream, self._client = client_in, LineWriter(client_out)
        self._server_stream, self._server = self._process.stdout, LineWriter(self._process.stdin)
        self._catalog = ToolCatalog(self._server)
        self._open_requests: dict[Id | None, _Request] = {}
        self._awaiting_input: list[tuple[str, asyncio.Future[_Request]]] = []
        self._tasks: set[asyncio.Task[None]] = set()

    async def run(self) -> int:
        """Proxy messages until the server exits. Returns its exit code, or 128 plus the signal's number."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, self._process.terminate)
        client_task = asyncio.create_task(self._read_client_messages())
        async for line in read_lines(self._server_stream):
            await self._handle_server_message(messages.parse_server_line(line))
        client_task.cancel()
        for request in list(self._open_requests.values()):
            if not request.response.done():
                self._cancel_request(
                    request, encode_error(request.message.id, messages.INTERNAL_ERROR, "The server ended")
                )
        for _, continuation in self._awaiting_input:
            continuation.cancel()
        self._server_tasks.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._server.close()
        try:
            exit_code = await asyncio.to_thread(self._process.wait, EXIT_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            exit_code = self._process.wait()
        return exit_code if exit_code >= 0 else 128 - exit_code

    async def _handle_server_message(self, message: Message) -> None:
        response_id = None if "method" in message.fields else message.id
        observed_request = self._observed_requests.pop(response_id, None)
        if self._catalog.consume_message(message, observed_request):
            return
        self._suspensions.observe_message(message)
        await self._server_tasks.observe_message(message, observed_request)
        request = self._open_requests.get(response_id)
        if request and request.decided.is_set() and not request.response.done():
            request.response.set_result(message)
            await asyncio.sleep(0)  # let the call register a server task, which the next line may end
        else:
            await self._client.write(message.line)

    async def _read_client_messages(self) -> None:
        async for line in read_lines(self._client_stream, messages.MAX_LINE_BYTES + 1):
            try:
                parsed = messages.parse_client_line(line) if line.strip() or len(line) > messages.MAX_LINE_BYTES else []
                batch = parsed if isinstance(parsed, list) else [parsed]
                self._check_ids(batch)
            except ValueError as error:
                await self._client.write(messages.encode_rejection(line, str(error)))
                continue
            self._observed_requests |= {
                each.id: each for each in batch if each.method in _OBSERVED_METHODS and each.id is not None
            }
            if any(message.is_tool_call for message in batch):
                await self._dispatch_batch(batch, as_batch=isinstance(parsed, list))
            else:
                for message in batch:
                    self._handle_cancellation(message)
                await self._server.write(line)
        for request in list(self._open_requests.values()):
            await request.decided.wait()
        await self._server.close()

    def _check_ids(self, batch: list[Message]) -> None:
        """If two requests shared an id, the response to one would be recorded as the outcome of the other."""
        ids = [message.id for message in batch if message.method and message.id is not None]
        if len(set(ids)) < len(ids) or any(each in self._open_requests for each in ids):
            raise ValueError("the id belongs to another request that is still open")

    async def _dispatch_batch(self, batch: list[Message], *, as_batch: bool) -> None:
        replies = []
        for message in batch:
            if message.method and message.id is not None:
                replies.append(self._start_request(message).reply)
            else:
                self._handle_cancellation(message)
                await self._server.write(message.line)
        self._spawn_task(self._send_replies(replies, as_batch=as_batch))

    async def _send_replies(self, replies: list[asyncio.Future[bytes]], *, as_batch: bool) -> None:
        if lines := [line for line in await asyncio.gather(*replies) if line]:
            await self._client.write(encode_batch(lines) if as_batch else lines[0])

    def _start_request(self, message: Message) -> _Request:
        request = self._open_requests[message.id] = _Request(message)
        if len(self._open_requests) > MAX_OPEN_REQUESTS:
            self._finish_request(
                request,
                encode_refusal(message, f"unavailable: over {MAX_OPEN_REQUESTS} calls are open. Try again later."),
            )
        elif not message.is_tool_call:
            request.task = self._spawn_task(self._relay_request(request))
        elif continuation := self._find_continuation(message):
            continuation.set_result(request)
        else:
            request.task = self._spawn_task(self._gate_call(request))
        return request

    async def _relay_request(self, request: _Request) -> None:
        self._finish_request(request, (await self._forward_request(request)).line)

    async def _gate_call(self, request: _Request) -> None:
        call_key = self._translator.make_call_key(request.message)
        try:
            tool = await self._catalog.find_tool(request.message)
            await self._suspensions.settle_resumed(call_key)
            pending = await self._gate.propose_call(self._translator.translate_call(request.message, tool))
            async with self._gate.permit(pending, partial(classify_failure, tool, pending.plan)) as run:
                if run.arguments != pending.call.arguments:  # the server fills in its current defaults itself
                    raise DefaultsChanged
                while is_input_required(response := await self._forward_request(request)):
                    self._finish_request(request, response.line)
                    request = await self._wait_for_continuation(call_key)
                if task := get_task(response):
                    self._finish_request(request, response.line)
                    response = await self._server_tasks.wait_for_response(task)
                run.output = get_result(response)
        except UnsupportedVersion as error:
            self._finish_request(request, encode_message(request.message.id, error=error.args[0]))
        except Refused as refusal:
            self._finish_request(request, encode_refusal(request.message, str(refusal)))
        except ToolError as error:
            self._suspensions.record_failure(call_key, pending.decision, error)
            self._finish_request(request, response.line)
        else:
            self._finish_request(request, response.line)

    async def _wait_for_continuation(self, call_key: str) -> _Request:
        """Wait for the client to resend the call with its input. That continues the run, under the same grant."""
        entry = call_key, asyncio.Future[_Request]()
        self._awaiting_input.append(entry)
        try:
            request = await asyncio.wait_for(entry[1], INPUT_TIMEOUT_SECONDS)
        except TimeoutError:
            raise ToolError(
                f"the client did not send the required input within {INPUT_TIMEOUT_SECONDS} seconds"
            ) from None
        finally:
            self._awaiting_input.remove(entry)
        request.task = asyncio.current_task()
        return request

    def _find_continuation(self, message: Message) -> asyncio.Future[_Request] | None:
        if not message.params.keys() & {"inputResponses", "requestState"}:
            return None
        key = self._translator.make_call_key(message)
        return next((future for each, future in self._awaiting_input if each == key and not future.done()), None)

    async def _forward_request(self, request: _Request) -> Message:
        if request.reply.done():
            raise asyncio.CancelledError
        request.decided.set()
        await self._server.write(request.message.line)
        return await request.response

    def _handle_cancellation(self, message: Message) -> None:
        request_id = message.params.get("requestId") if message.method == "notifications/cancelled" else None
        if not isinstance(request_id, Id):
            return
        self._observed_requests.pop(request_id, None)
        if (request := self._open_requests.get(request_id)) and not request.response.done():
            self._cancel_request(request, b"")

    def _cancel_request(self, request: _Request, reply: bytes) -> None:
        """Cancel `request`. A running call gets an unknown outcome, and a held call stays held."""
        self._finish_request(request, reply)
        if request.task:
            request.task.cancel()

    def _finish_request(self, request: _Request, reply: bytes) -> None:
        if not request.reply.done():
            del self._open_requests[request.message.id]
            request.reply.set_result(reply)
            request.decided.set()

    def _spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
