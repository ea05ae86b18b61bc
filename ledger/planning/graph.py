"""The graph of names that are used together, partitioned with METIS."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ledger.core.globs import matches_glob
from ledger.errors import InvalidInput
from ledger.extras import require_extra
from ledger.planning.history import NameUsage
from ledger.planning.patterns import MAX_PATTERNS

with require_extra("planning"):
    import numpy as np
    from numpy.typing import NDArray
    from scipy.sparse import coo_array, csgraph, csr_array

# Edge weights: the cost of assigning two names to different parts.
_SAME_REQUEST_WEIGHT = 50
_SAME_AGENT_WEIGHT = 2  # consecutive requests of one agent
_ADJACENT_NAME_WEIGHT = 1  # adjacent in sorted order; breaks ties in favour of fewer patterns

_LAST_SEGMENT = re.compile(r"[^/:]*\Z")

PatternGroups = Sequence[Sequence[str]]  # of patterns
Edges = list[tuple[int, int]]


class NameGraph:
    def __init__(self, usages: Sequence[NameUsage]) -> None:
        self.loads = Counter(name for usage in usages for name in usage.names)
        self.names = sorted(self.loads)
        index_by_name = {name: index for index, name in enumerate(self.names)}
        self.same_request_edges: Edges = []
        self.same_agent_edges: Edges = []
        # A task key is used only once, so keys with the same prefix, such as `refund/`, are assigned together.
        self.task_prefix_edges: Edges = []
        last_index_by_agent: dict[str, int] = {}
        index_by_task_prefix: dict[str, int] = {}
        for usage in usages:
            first, *rest = (index_by_name[name] for name in usage.names)
            self.same_request_edges += [(first, other) for other in rest]
            self.same_agent_edges.append((last_index_by_agent.get(usage.agent, first), first))
            last_index_by_agent[usage.agent] = first
            if usage.task:
                self.task_prefix_edges.append(
                    (index_by_task_prefix.setdefault(_LAST_SEGMENT.sub("", usage.task), first), first)
                )

    def label_components(self, edges: Edges) -> NDArray[np.int32]:
        _, labels = csgraph.connected_components(
            _build_adjacency_matrix(edges, np.arange(len(self.names))), directed=False
        )
        return np.asarray(labels)

    def find_matching_indexes(self, patterns: Iterable[str]) -> list[int]:
        indexes = []
        for pattern in patterns:
            if not (matches := [index for index, name in enumerate(self.names) if matches_glob(pattern, name)]):
                raise InvalidInput(f"no recent request has a name that matches {pattern!r}")
            indexes += matches
        return indexes


def count_separable_groups(usages: Sequence[NameUsage]) -> int:
    """Return the largest number of zones for which no request spans two."""
    graph = NameGraph(usages)
    return int(graph.label_components(graph.same_request_edges + graph.task_prefix_edges).max()) + 1 if usages else 0


def partition_graph(
    graph: NameGraph,
    part_count: int,
    *,
    together: PatternGroups = (),
    apart: PatternGroups = (),
    allow_spanning: bool = False,
) -> list[int]:
    """Return the part index of each name. Unless `allow_spanning`, the names of one request stay in one part."""
    with require_extra("planning"):
        import pymetis

    apart_members = [[graph.find_matching_indexes([pattern]) for pattern in group] for group in apart]
    linked_groups = [
        *map(graph.find_matching_indexes, together),
        *(members for group in apart_members for members in group),
    ]
    constraint_edges = [pair for members in linked_groups for pair in pairwise(members)]
    vertex_by_name = graph.label_components(
        constraint_edges + graph.task_prefix_edges + ([] if allow_spanning else graph.same_request_edges)
    )
    weights = np.bincount(vertex_by_name, [graph.loads[name] for name in graph.names]).astype(np.int64)
    part_count = min(part_count, len(weights))

    part_by_vertex = np.zeros(len(weights), dtype=np.int64)
    if part_count > 1:
        adjacent_edges = list(pairwise(range(len(graph.names))))
        costs = (
            _build_adjacency_matrix(graph.same_request_edges, vertex_by_name) * _SAME_REQUEST_WEIGHT
            + _build_adjacency_matrix(graph.same_agent_edges, vertex_by_name) * _SAME_AGENT_WEIGHT
        )
        # A partition that needs over MAX_PATTERNS patterns cannot be applied exactly, so favour common prefixes.
        exceeds_pattern_limit = len(graph.names) > MAX_PATTERNS
        costs = costs + _build_adjacency_matrix(adjacent_edges, vertex_by_name) * (
            _SAME_REQUEST_WEIGHT if exceeds_pattern_limit else _ADJACENT_NAME_WEIGHT
        )
        adjacency = pymetis.CSRAdjacency(costs.indptr.astype(np.int64), costs.indices.astype(np.int64))
        # METIS cannot assign a vertex whose weight exceeds a part's target weight.
        capped_weights = np.minimum(weights, -(-weights.sum() // part_count))
        options = pymetis.Options(seed=1, ufactor=200)
        # With more levels, the imbalance of recursive bisection accumulates and splits clusters.
        use_bisection = part_count <= 4 and not exceeds_pattern_limit
        partition = pymetis.part_graph(
            part_count,
            adjacency,
            vweights=capped_weights,
            eweights=costs.data,
            options=options,
            recursive=use_bisection,
        )
        part_by_vertex = np.array(partition.vertex_part)
        _fill_empty_parts(part_by_vertex, weights, part_count)
    _separate_vertices(
        part_by_vertex,
        weights,
        part_count,
        [[int(vertex_by_name[members[0]]) for members in group] for group in apart_members],
    )
    return [int(part) for part in part_by_vertex[vertex_by_name]]


def _build_adjacency_matrix(edges: Edges, vertex_by_name: NDArray[np.integer]) -> csr_array[np.int64]:
    """Return a symmetric matrix without self-loops, whose entries count the edges between two vertices."""
    endpoints = vertex_by_name[np.array(edges, dtype=np.int64).reshape(-1, 2)]
    endpoints = endpoints[endpoints[:, 0] != endpoints[:, 1]]
    size = int(vertex_by_name.max()) + 1
    directed = coo_array(
        (np.ones(len(endpoints), dtype=np.int64), (endpoints[:, 0], endpoints[:, 1])), shape=(size, size)
    )
    return csr_array(directed + directed.T)


def _fill_empty_parts(part_by_vertex: NDArray[np.int64], weights: NDArray[np.int64], part_count: int) -> None:
    """Move a vertex into each empty part. METIS can leave parts empty on very small graphs."""
    for empty_part in sorted(set(range(part_count)) - set(part_by_vertex.tolist())):
        is_in_shared_part = np.bincount(part_by_vertex)[part_by_vertex] > 1
        part_by_vertex[np.argmax(weights * is_in_shared_part)] = empty_part


def _separate_vertices(
    part_by_vertex: NDArray[np.int64], weights: NDArray[np.int64], part_count: int, groups: list[list[int]]
) -> None:
    """Enforce `groups`, which METIS cannot: of two vertices in one part, move the lighter to the lightest free part."""
    assigned: set[int] = set()
    for vertex in sorted({vertex for group in groups for vertex in group}, key=lambda vertex: -weights[vertex]):
        if any(group.count(vertex) > 1 for group in groups):
            raise InvalidInput("--apart names are linked by a request, a task key prefix or --together")
        occupied_parts = {
            int(part_by_vertex[other]) for group in groups if vertex in group for other in group if other in assigned
        }
        if part_by_vertex[vertex] in occupied_parts:
            if not (free_parts := set(range(part_count)) - occupied_parts):
                raise InvalidInput(f"cannot separate the --apart groups in {part_count} zones; increase --zones")
            part_by_vertex[vertex] = min(sorted(free_parts), key=lambda part: weights[part_by_vertex == part].sum())
        assigned.add(vertex)
