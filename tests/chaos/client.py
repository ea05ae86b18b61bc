"""An agent that runs tasks until it is killed, and prints a report line for each response from the ledger.

All clients compete for the same tasks. Clients that share an agent also share call keys, so they get the same decision
and race for its grant.
"""

import os
import signal
import sys
import time

import ledger

TASKS_PER_SECOND = 23


def main(home, coordinate, iterations_per_second):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)  # a file size limit then fails the write, as a full disk does

    def print_report(kind, *details):
        os.write(sys.stdout.fileno(), f"{kind} {time.time()} {' '.join(map(str, details))}\n".encode())

    with ledger.connect(home) as client:
        agent = client.agent(coordinate)
        while True:
            try:
                run_task(agent, print_report)
            except ledger.LedgerError as error:
                print_report(
                    "unavailable" if isinstance(error, ledger.Unavailable) else "refused", type(error).__name__
                )
            time.sleep(1 / int(iterations_per_second))


def run_task(agent, print_report):
    buffered = [agent.record("Buffered", input=number, wait=False) for number in range(5)]
    durable = agent.record("Durable", output=os.urandom(50))
    agent.flush()
    print_report("acknowledged", durable.id, *(event.id for event in buffered))

    number, proposed_at = int(time.time() * TASKS_PER_SECOND), time.time()
    task = f"{'even' if number % 2 == 0 else 'odd'}/{number}"
    decision = agent.propose("work", rationale="It is due", input=number, task=task, key=task, depends_on=[durable])
    print_report("acknowledged", decision.id)
    with decision.execute():
        print_report("ran", task, decision.id, proposed_at)
        if number % 50 == 0:
            agent.record("Wrote without asking, so that there are alerts to compare", writes=[f"even/log/{number}"])
    print_report("completed", decision.id)


if __name__ == "__main__":
    main(*sys.argv[1:])
