"""The tasks of the optimize flow. Those that exist for their side effects are not cached, and are safe to repeat."""

from stackelberg_core.report import publishing
from stackelberg_core.search import breeding, checkpoints, equilibrium, evaluation, finishing, preparation
from stackelberg_tasks.stage import stage

ingest = stage(preparation.ingest, cached=False)
validate = stage(preparation.validate, cached=False)
generate_population = stage(preparation.generate_population)
mutate = stage(breeding.mutate)
evaluate = stage(evaluation.evaluate)
solve = stage(equilibrium.solve)
checkpoint = stage(checkpoints.checkpoint, cached=False)
verify = stage(finishing.verify, cached=False)
register = stage(publishing.register, cached=False)
report = stage(publishing.report, cached=False)
