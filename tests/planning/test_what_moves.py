from itertools import product
from random import Random

from ledger.admin import handover
from ledger.core.format.events import Home, Territory
from tests.core.simulator import MemoryTable

ZONES = [f"G1.U1.P1.Z{number}" for number in (1, 2, 3)]
NAMES = ["".join(letters) for length in (1, 2, 3, 4) for letters in product("ab", repeat=length)]


def test_handover_reads_each_moved_name_once_without_full_scan():
    random, table, partial_read_count = Random(0), MemoryTable.fromkeys(NAMES, True), 0

    def generate_patterns():
        return ["".join(random.choices("aab*", k=random.randint(1, 4))) for _ in range(random.randrange(3))]

    for _ in range(500):
        before = [Home(zone=zone, owns=generate_patterns()) for zone in ZONES[:2]]
        after = handover.replace_patterns(before, {random.choice(ZONES): generate_patterns()})
        move = Territory(id=bytes(16), version=2, homes=after, moving_from=before)
        read = [name for name, _ in handover._iterate_rows_with_prefixes(table, handover._get_changed_prefixes(move))]
        assert len(read) == len(set(read))
        assert {name for name in NAMES for zone in ZONES if handover._get_move_target(move, zone, name)} <= set(read)
        partial_read_count += len(read) < len(NAMES)
    assert partial_read_count > 100
