"""Routes a hook event. A call begins in one process and ends in another."""

from ledger.adapters.hook import events
from ledger.adapters.hook.admission import Admission
from ledger.adapters.hook.call_files import CallFiles
from ledger.adapters.hook.context import HookContext
from ledger.adapters.hook.outcomes import abandon_writes, record_result
from ledger.adapters.hook.protocol import HookEvent
from ledger.adapters.hook.setup import set_up_on_first_use
from ledger.client.client import Book
from ledger.client.wait_strategy import run_sync


def handle_event(client: Book, event: HookEvent, caller_pid: int) -> None:
    """Raises Refused if `event` announces a call that may not run. `caller_pid` is the process that ran the hook."""
    set_up_on_first_use(client, event.cwd)
    context = HookContext(client, event, caller_pid)
    if event.name == events.PRE_TOOL_USE:
        run_sync(_start_call(context))
    else:
        run_sync(record_result(context) if event.name in events.TOOL_RESULTS else _handle_idle_event(context))


async def _start_call(context: HookContext) -> None:
    if context.find_parent_key():
        return
    files = CallFiles.resolve(context.event, context.checkout)
    if files.writes:
        await abandon_writes(context, files.writes)
    await Admission(context, files).start_call()


async def _handle_idle_event(context: HookContext) -> None:
    name = context.event.name
    if name in events.SESSION_IDLE:
        context.pending_writes.release_session()
    if name == events.SESSION_END:
        context.sessions.mark_ended()
    elif name == events.USER_PROMPT_SUBMIT:  # a resumed session has a new process
        context.sessions.mark_live()
    await abandon_writes(context)
