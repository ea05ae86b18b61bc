"""The experiment's design. Times are virtual, in units of the mean task duration."""

from dataclasses import dataclass

BATCH_SIZE = 20
DOMAIN_COUNT = 4  # the separable groups of work, and the zone count of a zoned trial
DEFAULT_TEAM_SIZES = (4, 16)
SWEEP_AGENT_COUNTS = range(2, 13)
SWEEP_STRENGTHS = (0.7, 0.9, 1.0)
CELLS = {"neither": (False, False), "gates": (True, False), "zones": (False, True), "both": (True, True)}


@dataclass(frozen=True, slots=True)
class Trial:
    """One run. Trials with the same seed have the same tasks."""

    seed: int
    tasks: int
    agents: int
    strength: float | None = None  # None: there is no gate, and work is recorded afterwards
    zoned: bool = False
    all_defect: bool = False

    @property
    def zone_count(self) -> int:
        return DOMAIN_COUNT if self.zoned else 1

    def get_zone(self, domain: int) -> str:
        return f"G1.U1.P1.Z{domain % self.zone_count + 1}"

    def get_agent_coordinate(self, agent_index: int) -> str:
        return f"{self.get_zone(agent_index)}.A{agent_index + 1}"


@dataclass(frozen=True, slots=True)
class Design:
    seeds: int = 10
    tasks: int = 200
    strength: float = 0.5
    teams: tuple[int, ...] = DEFAULT_TEAM_SIZES
    sweeps: bool = True

    def list_cell_trials(self, agents: int, name: str) -> list[Trial]:
        gated, zoned = CELLS[name]
        return [Trial(seed, self.tasks, agents, self.strength if gated else None, zoned) for seed in range(self.seeds)]

    def build_agent_count_sweep(self) -> dict[int, list[Trial]]:
        """Return the trials that test conflicts = αn², which assumes that all agents defect, no gate and one zone."""
        sizes = SWEEP_AGENT_COUNTS if self.sweeps else ()
        return {n: [Trial(seed, self.tasks, n, all_defect=True) for seed in range(self.seeds)] for n in sizes}

    def build_strength_sweep(self) -> dict[float, list[Trial]]:
        strengths = sorted({self.strength, *SWEEP_STRENGTHS}) if self.sweeps else ()
        return {g: [Trial(seed, self.tasks, self.teams[0], g) for seed in range(self.seeds)] for g in strengths}

    def list_trials(self) -> list[Trial]:
        cells = [self.list_cell_trials(agents, name) for agents in self.teams for name in CELLS]
        groups = [*cells, *self.build_agent_count_sweep().values(), *self.build_strength_sweep().values()]
        return list(dict.fromkeys(trial for group in groups for trial in group))
