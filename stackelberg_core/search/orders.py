"""From what a user asks for, on the command line or in a form, to a run."""

from dataclasses import dataclass

from stackelberg_core.errors import UserError
from stackelberg_core.models.budget import Budget
from stackelberg_core.search.champion import find_champion
from stackelberg_core.search.intake import fetch_files
from stackelberg_core.search.run import Run
from stackelberg_core.search.spec import load_spec
from stackelberg_core.store.home import Home

FEWEST_NEWEST = 40


@dataclass(frozen=True)
class Order:
    spec: str
    from_champion: bool = False
    newest: int | None = None
    budget: Budget | None = None
    home: str | None = None

    def run(self) -> Run:
        """With no champion yet, it starts from the spec."""
        if self.newest is not None and self.newest < FEWEST_NEWEST:
            raise UserError(f"The newest {self.newest} rows are too few. Take at least {FEWEST_NEWEST}.")
        spec, home = load_spec(self.spec, self.home), Home.at(self.home)
        spec = spec.model_copy(update={"budget": self.budget or spec.budget})
        champion = find_champion(home, spec.name) if self.from_champion else None
        return Run(spec, fetch_files(spec), home, None, champion, self.newest)
