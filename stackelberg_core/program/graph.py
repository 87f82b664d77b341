"""Which module reads which, as inferred from the templates."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

import networkx as nx

from stackelberg_core.errors import did_you_mean
from stackelberg_core.program.template import placeholders

Role = Literal["leader", "follower", "independent"]


class Graph:
    """Raises ValueError for a graph that cannot run."""

    def __init__(
        self, templates: Mapping[str, str], output: str | None = None, inputs: Sequence[str] | None = None
    ) -> None:
        """With `inputs`, the user's code calls the modules, and any may depend on those listed before it."""
        names = {module: placeholders(template) for module, template in templates.items()}
        self.is_traced = inputs is not None
        if inputs is not None:
            if output or (clash := set(inputs) & set(templates)):
                raise ValueError(
                    "the executor gives the answer: remove output."
                    if output
                    else f"rename the module {min(clash)!r}: it is also an input."
                )
            names = {module: [*inputs, *list(templates)[:at]] for at, module in enumerate(templates)}
        self.reads = {module: [name for name in used if name in templates] for module, used in names.items()}
        self.columns = list(dict.fromkeys(name for used in names.values() for name in used if name not in templates))
        self._graph: nx.DiGraph[str] = nx.DiGraph()
        self._graph.add_nodes_from(templates)
        self._graph.add_edges_from((source, module) for module, sources in self.reads.items() for source in sources)
        if not nx.is_directed_acyclic_graph(self._graph):
            cycle = [edge[0] for edge in nx.find_cycle(self._graph)]
            raise ValueError(
                f"modules read each other in a cycle ({' -> '.join([*cycle, cycle[0]])}). "
                "Remove one of these placeholders, or rename a module that shares its name with a column."
            )
        if not self.columns:
            raise ValueError('no template reads a column. Put a placeholder such as "{input}" in one.')
        self.order: list[str] = list(nx.topological_sort(self._graph))
        self.output = self._pick_output(output)

    def role(self, module: str) -> Role:
        """A module in the middle of a chain follows first, and then leads its own followers."""
        if self.reads[module]:
            return "follower"
        return "leader" if self._graph.out_degree(module) else "independent"

    def leaders_of(self, module: str) -> list[str]:
        upstream = nx.ancestors(self._graph, module)
        return [name for name in self.order if name in upstream]

    @cached_property
    def players(self) -> list[str]:
        """The modules that the answer depends on, leaders first."""
        return [*self.leaders_of(self.output), self.output]

    def _pick_output(self, output: str | None) -> str:
        if output is not None and output not in self.reads:
            raise ValueError(f"output names no module: {output!r}. {did_you_mean(output, self.reads)}")
        unread = [module for module in self.order if not self._graph.out_degree(module)]
        if output is None and len(unread) > 1:
            raise ValueError(
                f"no template reads {' or '.join(unread)}, so the program's answer is unclear. "
                "Name one as output, or check the spelling of the placeholders."
            )
        return output or unread[0]
