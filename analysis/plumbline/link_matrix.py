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
    """The slowest reading from the row's end to the column's. NaN if none was measured."""

    @property
    def measured_rates(self) -> Array:
        return self.bytes_per_second[self.bytes_per_second > FAILED]


def _slowest(size: int, sources: Array, destinations: Array, rates: Array) -> Array:
    cells = np.full(size * size, np.nan)
    slowest = pd.Series(rates).groupby(sources * size + destinations).min()
    cells[slowest.index.to_numpy()] = slowest.to_numpy()
    return cells.reshape(size, size)


@selection.once_per_profile
def link_matrices(profile: Profile) -> list[LinkMatrix]:
    """Builds a matrix between hosts, and one inside them, for each run and message size."""
    links, ranks, runs = profile.links, profile.ranks, profile.runs
    is_placed = (links["measurement"] >= 0) & (links["source_host"] != "")
    links = links.loc[is_placed, [*MATRIX, "source_rank", "destination_rank", "bytes_per_second"]]
    # Acceptance sends a very slow link a smaller message, and that reading belongs beside the others.
    is_accepted = links["run"].isin(runs.loc[runs["verdict"] != "", "run"])
    links.loc[is_accepted, "bytes"] = links[is_accepted].groupby("run")["bytes"].transform("max")
    matrices = []
    for first, own in selection.groups(links, MATRIX):
        run = first["run"]
        hosts = ranks.loc[ranks["run"] == run, "host"]
        host_of, names = pd.factorize(hosts)
        position_of = hosts.groupby(host_of).cumcount().to_numpy()
        sources, destinations = own["source_rank"].to_numpy(), own["destination_rank"].to_numpy()
        rates = own["bytes_per_second"].fillna(FAILED).to_numpy()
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
