"""Ranking descriptions against a query, by their words. `embeddings` ranks them by meaning."""

import re
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from typing import Protocol


class Searchable(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...


class SearchBackend(Protocol):
    def rank_texts(self, query: str, texts: Sequence[str]) -> list[int]:
        """Return the indexes of the `texts` that match `query`, best first."""


class FullTextSearch:
    """SQLite's full-text search, with stemming and BM25."""

    def rank_texts(self, query: str, texts: Sequence[str]) -> list[int]:
        match_expression = " OR ".join(
            f'"{word}"' for word in re.findall(r"[^\W_]+", query)[:200]
        )  # quoted: never operators
        if not match_expression:
            return []
        with closing(sqlite3.connect(":memory:")) as sql:
            sql.execute("CREATE VIRTUAL TABLE texts USING fts5(text, tokenize = porter)")
            sql.executemany("INSERT INTO texts (rowid, text) VALUES (?, ?)", enumerate(texts))
            return [
                row for (row,) in sql.execute("SELECT rowid FROM texts(?) ORDER BY rank, rowid", (match_expression,))
            ]


def find_nearest[D: Searchable](finder: SearchBackend, query: str, items: Sequence[D], limit: int) -> list[D]:
    ranked = finder.rank_texts(query, [f"{each.name.replace('_', ' ')}. {each.description}" for each in items])
    return [items[index] for index in ranked[:limit]]
