"""Pauses a LangGraph task without disturbing its tools. All use of LangGraph's private names is in this module.

LangGraph resumes a task from its start, and hands its `interrupt` calls the saved resume values by index. So the value
that resumes a held call would answer a tool's own question, and the results of finished calls would be lost.

A pause therefore appends a record to the task's resume values, which the checkpointer stores. Resuming removes the
record, and with it the value that resumed a held call. The tools see only the answers to their own questions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph._internal._constants import (
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
    CONFIG_KEY_SEND,
    RESUME,
)
from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, _interrupt_id

_RECORD_KEY = "ledger_pause"

_answer_indexes: ContextVar[list[int]] = ContextVar("answer_indexes")


class HeldCallInterrupt(GraphInterrupt):
    """A call awaits approval. `SavedTask` gives the interrupt its id."""

    def __init__(self, value: object) -> None:
        super().__init__([Interrupt(value)])


def is_resuming(config: RunnableConfig) -> bool:
    """Return whether LangGraph is running this task again from saved state."""
    return bool(config.get("configurable", {}).get(CONFIG_KEY_RESUMING))


class SavedTask:
    """The state of one task across its pauses. Constructing it restores what the last pause saved.

    Attributes:
        results: The results of the calls that have finished, by a key of the caller's choice.
    """

    def __init__(self, config: RunnableConfig) -> None:
        self.results: dict[str, Any] = {}
        self._configurable = config.get("configurable", {})
        self._scratchpad: Any = self._configurable.get(CONFIG_KEY_SCRATCHPAD)
        self._finished_indexes: set[int] = set()
        if self._scratchpad is not None:  # None outside a graph
            self._restore_record()
            self._track_answer_indexes()

    @contextmanager
    def running_call(self) -> Iterator[None]:
        """Once the block finishes it will not run again, so the answers that it used are not saved."""
        indexes: list[int] = []
        with _answer_indexes.set(indexes):
            yield
        self._finished_indexes.update(indexes)

    @contextmanager
    def pausing_on_interrupt(self) -> Iterator[None]:
        """Save the task's state if the block is interrupted."""
        try:
            yield
        except GraphInterrupt as error:
            is_held = isinstance(error, HeldCallInterrupt)
            if self._scratchpad is None or not (is_held or self.results):
                raise
            raise GraphInterrupt(self._save_record(error.args[0], is_held)) from None

    def _save_record(self, interrupts: list[Interrupt], is_held: bool) -> list[Interrupt]:
        """Return `interrupts` with the ids that LangGraph expects, which depend on the number of resume values."""
        answers, namespace = self._scratchpad.resume, self._configurable["checkpoint_ns"]
        own_ids = {_interrupt_id(namespace, count) for count in range(len(answers) + 1)}  # not those of a subgraph
        record = {"results": self.results, "is_held": is_held}
        if is_held:  # a call that is held again has not yet received the answer to its question
            record["answer"] = self._scratchpad.get_null_resume(True)
            record["answers_by_id"] = self._configurable.get(CONFIG_KEY_RESUME_MAP)
        retained = [answer for index, answer in enumerate(answers) if index not in self._finished_indexes]
        self._save_answers([*retained, {_RECORD_KEY: record}])
        new_id = _interrupt_id(namespace, len(retained) + 1)
        return [
            Interrupt(each.value, new_id, response_schema=each.response_schema)
            if is_held or each.id in own_ids
            else each
            for each in interrupts
        ]

    def _restore_record(self) -> None:
        answers = self._scratchpad.resume
        index = next((i for i, each in enumerate(answers) if isinstance(each, dict) and _RECORD_KEY in each), None)
        if index is None:
            return
        record = answers[index][_RECORD_KEY]
        self.results = dict(record["results"])
        self._save_answers(answers[:index] + ([] if record["is_held"] else answers[index + 1 :]))
        if record["is_held"]:
            self._scratchpad.get_null_resume(True)
            self._restore_answer(record["answer"])
            if answers_by_id := record["answers_by_id"]:
                current = self._configurable.get(CONFIG_KEY_RESUME_MAP) or {}
                self._configurable[CONFIG_KEY_RESUME_MAP] = answers_by_id | current

    def _restore_answer(self, answer: object) -> None:
        def get_null_resume(consume: bool = False) -> object:
            nonlocal answer
            value, answer = answer, None if consume else answer
            return value

        object.__setattr__(self._scratchpad, "get_null_resume", get_null_resume)

    def _track_answer_indexes(self) -> None:
        counter = self._scratchpad.interrupt_counter

        def get_next_index() -> int:
            index: int = counter()
            _answer_indexes.get([]).append(index)
            return index

        object.__setattr__(self._scratchpad, "interrupt_counter", get_next_index)

    def _save_answers(self, answers: list[Any]) -> None:
        self._scratchpad.resume[:] = answers
        self._configurable[CONFIG_KEY_SEND]([(RESUME, self._scratchpad.resume)])
