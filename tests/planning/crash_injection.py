"""An operator process that kills itself. It is a separate module so that starting it imports little."""

import os
import signal

import ledger
from ledger.core.format.events import KINDS
from ledger.core.format.records import open_record


def hand_over_until_killed(home, state_directory, owns, steps_path):
    """Run the hand-over, and exit by SIGKILL after the first write that no previous attempt made."""
    os.environ["LEDGER_STATE_DIR"] = state_directory
    with ledger.connect(home) as client:
        log, root = client.connection.replica.log, client.home.keyring.get_public_key("root")
        append = log.append

        def append_and_kill_process(zone, records, *arguments, **options):
            offset, batch = append(zone, records, *arguments, **options), open_record(records[0])
            event = batch.events[0]
            step = f"{zone} {KINDS[type(event)]} {getattr(event, 'version', '')}\n"
            if batch.header.key == root and step not in (previous_steps := steps_path.read_text()):
                steps_path.write_text(previous_steps + step)
                os.kill(os.getpid(), signal.SIGKILL)
            return offset

        log.append = append_and_kill_process
        client.admin().set_boundaries(owns)
