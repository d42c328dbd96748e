"""How much is measured, and how two contenders take turns."""

import statistics
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from benchmarks.load import Figures
from benchmarks.peers import GPU

Run = Callable[[int], Figures]  # takes the number of the round, for which it has inputs of its own


@dataclass(frozen=True)
class Effort:
    rounds: int
    rehearsal: bool  # a few short answers, to show that everything runs
    api_processes: int

    def of(self, gpu: Any, cpu: Any, rehearsal: Any) -> Any:
        return rehearsal if self.rehearsal else gpu if GPU else cpu

    @property
    def stock(self) -> dict[str, list[str]]:
        """How stock vLLM can be set up. Each is run, and the best counts."""
        if GPU:
            count = str(self.api_processes)
            return {
                f"{count} API processes": ["--load-format", "dummy", "--api-server-count", count]
            }
        return {"eager": ["--enforce-eager"]} | ({} if self.rehearsal else {"compiled": []})


@dataclass(frozen=True)
class Row:
    work: str
    ours: Figures
    peer: str
    theirs: Figures
    each_round: list[float]  # our throughput over theirs

    @classmethod
    def alternating(cls, work: str, ours: Run, peer: str, theirs: Run, rounds: int) -> "Row":
        """The round with the median ratio: its two halves met the machine in the same state."""
        pairs = [(ours(number), theirs(number)) for number in range(rounds)]
        ratios = [a.per_second / b.per_second for a, b in pairs]
        middle = pairs[ratios.index(statistics.median_low(ratios))]
        return cls(work, middle[0], peer, middle[1], ratios)

    @property
    def ratios(self) -> dict[str, float]:
        """Above 1, we are ahead."""
        ours, peer = asdict(self.ours), asdict(self.theirs)
        return {k: ours[k] / peer[k] if k == "per_second" else peer[k] / ours[k] for k in ours}
