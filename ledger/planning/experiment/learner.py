"""An agent's choice of strategy, based only on each strategy's observed reward per unit of time."""

from random import Random

EXPLORATION_RATE = 0.1  # the probability of choosing a strategy at random
DECAY_FACTOR = 0.8  # applied to a strategy's totals each time it is played


class Learner:
    def __init__(self, random: Random) -> None:
        self._random = random
        self._rewards = {True: 0.0, False: 0.0}
        self._durations = {True: 0.0, False: 0.0}
        self.prefers_cooperating = random.random() < 0.5

    def should_cooperate(self) -> bool:
        for strategy in (self.prefers_cooperating, not self.prefers_cooperating):
            if not self._durations[strategy]:
                return strategy
        if self._random.random() < EXPLORATION_RATE:
            return self._random.random() < 0.5
        return self.prefers_cooperating

    def record_reward(self, cooperated: bool, reward: float, duration: float) -> None:
        self._rewards[cooperated] = DECAY_FACTOR * self._rewards[cooperated] + reward
        self._durations[cooperated] = DECAY_FACTOR * self._durations[cooperated] + duration
        if all(self._durations.values()):
            gain = self._rewards[True] / self._durations[True] - self._rewards[False] / self._durations[False]
            if gain:
                self.prefers_cooperating = gain > 0
