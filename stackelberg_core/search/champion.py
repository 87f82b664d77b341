"""Starting a run from the registered champion, and comparing with it."""

from dataclasses import dataclass

from stackelberg_core.errors import UserError
from stackelberg_core.program.candidate import Part, SystemCandidate
from stackelberg_core.program.files import read_program
from stackelberg_core.program.module import Module
from stackelberg_core.search.space import longest_instruction
from stackelberg_core.search.spec import Spec
from stackelberg_core.store.home import Home

_LEARNT = ("instruction", "demos", "pool", "nearest", "calibration")


@dataclass(frozen=True)
class Champion:
    program: SystemCandidate
    version: int
    run_id: str

    def continued(self, spec: Spec) -> Spec:
        """The spec, with what the champion has learnt in each module where that still fits."""
        for name, own in spec.modules.items():
            held = self.program.modules.get(name)
            fits = held and (held.template, held.choices) == (own.template, own.choices)
            if held and fits and not own.constraints.frozen and not own.breach(held.instruction):
                # The limit stays that of the spec's instruction, or each night would raise it.
                limit = max(longest_instruction(own), len(held.instruction))
                changes = {field: getattr(held, field) for field in _LEARNT}
                changes["constraints"] = own.constraints.model_copy(update={"max_characters": limit})
                for taken in (other.changes for other in own.settings_to_try):
                    changes |= taken if all(getattr(held, key) == value for key, value in taken.items()) else {}
                spec = spec.with_module(name, **changes)
        return spec

    def as_rival(self, spec: Spec) -> SystemCandidate:
        """The champion as it was registered, on its own models under names of their own, scored as the spec says."""
        if missing := set(self.program.graph.columns) - set(spec.graph.columns):
            raise UserError(
                f"The champion reads {', '.join(sorted(missing))}, and the spec no longer does, so they cannot be "
                "compared. Run once without starting from the champion."
            )

        def renamed(modules: dict[str, Module]) -> dict[str, Module]:
            return {name: m.model_copy(update={"model": f"champion {m.model}"}) for name, m in modules.items()}

        # How a model is reached, and at what price and rate, is the spec's to say.
        current = {model.fingerprint(): model for model in reversed(spec.language_models().values())}
        models = {f"champion {n}": current.get(m.fingerprint(), m) for n, m in self.program.language_models().items()}
        changes = {"modules": renamed(self.program.modules), "models": self.program.models | models}
        if mixture := self.program.mixture:
            others = tuple(Part(share=part.share, modules=renamed(part.modules)) for part in mixture.others)
            return self.program.model_copy(
                update=changes | _scoring(spec) | {"mixture": mixture.model_copy(update={"others": others})}
            )
        return self.program.model_copy(update=changes | _scoring(spec))


def _scoring(spec: Spec) -> dict[str, object]:
    return {"metric": spec.metric, "target": spec.target, "group": spec.group, "benchmark": spec.benchmark}


def find_champion(home: Home, name: str) -> Champion | None:
    from stackelberg_core.store.registry import Registry

    registry = Registry(home)
    if not (holder := registry.champion(name)):
        return None
    return Champion(read_program(registry.fetch(f"models:/{name}/{holder[0]}")), *holder)
