"""The links of a run, reduced to square matrices."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from plumbline import selection
from plumbline.profile import Profile
from plumbline.records import Array

FAILED = 0.0
MATRIX = ["run", "bytes", "data_type"]


@dataclass(frozen=True)
class LinkMatrix:
    run: str
    message_bytes: int
    ends: list[str]
    is_between_hosts: bool
    """Otherwise the ends are the ranks' positions on their hosts."""
    bytes_per_second: Array
    """Of the slowest pair of ranks, from the row's end to the column's. NaN if none was measured."""

    @property
    def sound_rates(self) -> Array:
        return self.bytes_per_second[self.bytes_per_second > FAILED]


def _pair_rates(links: pd.DataFrame, evidence: Array) -> tuple[Array, Array, Array]:
    """Each pair's best reading, as acceptance judges it, unless one failed or is held against a suspect."""
    rates = links["bytes_per_second"].fillna(FAILED).to_numpy()
    sources, destinations = links["source_rank"].to_numpy(), links["destination_rank"].to_numpy()
    pairs = sources * (destinations.max() + 1) + destinations
    order = np.lexsort((rates, np.isin(links["measurement"].to_numpy(), evidence), rates == FAILED, pairs))
    chosen = order[np.append(np.diff(pairs[order]) != 0, True)]
    return sources[chosen], destinations[chosen], rates[chosen]


def _slowest(size: int, sources: Array, destinations: Array, rates: Array) -> Array:
    cells = np.full(size * size, np.nan)
    slowest = pd.Series(rates).groupby(sources * size + destinations).min()
    cells[slowest.index.to_numpy()] = slowest.to_numpy()
    return cells.reshape(size, size)


@selection.once_per_profile
def link_matrices(profile: Profile) -> list[LinkMatrix]:
    """For each run and size of message: between hosts, and then inside them."""
    links, checks, ranks = profile.links, profile.checks, profile.ranks
    is_placed = (links["measurement"] >= 0) & (links["source_host"] != "")
    links = links.loc[
        is_placed, [*MATRIX, "measurement", "source_rank", "destination_rank", "bytes_per_second"]
    ]
    matrices = []
    for first, own in selection.groups(links, MATRIX):
        run = first["run"]
        hosts = ranks.loc[ranks["run"] == run, "host"]
        host_of, names = pd.factorize(hosts)
        position_of = hosts.groupby(host_of).cumcount().to_numpy()
        evidence = checks.loc[(checks["run"] == run) & (checks["outcome"] == "fail"), "measurement"]
        sources, destinations, rates = _pair_rates(own, evidence.to_numpy())
        crosses = host_of[sources] != host_of[destinations]
        for is_between_hosts, end_of, ends in (
            (True, host_of, list(names)),
            (False, position_of, [str(position) for position in range(position_of.max() + 1)]),
        ):
            if (chosen := crosses == is_between_hosts).any():
                cells = _slowest(
                    len(ends), end_of[sources[chosen]], end_of[destinations[chosen]], rates[chosen]
                )
                matrices.append(LinkMatrix(run, first["bytes"], ends, is_between_hosts, cells))
    return matrices
