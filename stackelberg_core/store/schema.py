"""The columns of each table, with their DuckDB types. docs/results.md says what they mean."""

FORMAT = 1


def _columns(**by_type: str) -> dict[str, str]:
    return {name: kind.replace("_LIST", "[]") for kind, names in by_type.items() for name in names.split()}


TABLES: dict[str, dict[str, str]] = {
    "runs": _columns(
        VARCHAR="run_id name verdict stop_reason metric program",
        TIMESTAMPTZ="finished_at",
        DOUBLE="baseline_score best_score gain gain_low gain_high usd seconds",
        BIGINT="held_out_rows look rounds calls tokens seed challenged",
    ),
    "rows": _columns(VARCHAR="run_id row_id inputs expected move", BOOLEAN="held_out"),
    "candidates": _columns(
        VARCHAR="run_id candidate_id",
        BIGINT="round rollouts",
        BIGINT_LIST="changes",
        DOUBLE="estimate mean_score tokens",
    ),
    "rollouts": _columns(
        VARCHAR="run_id candidate_id row_id split answer feedback error steps own_scores",
        BIGINT="round row_index tokens",
        BIGINT_LIST="changes",
        DOUBLE="score signal",
        BOOLEAN="challenger",
    ),
    "calls": _columns(
        VARCHAR="run_id key purpose module model",
        BIGINT="round input_tokens output_tokens",
        DOUBLE="usd seconds",
        BOOLEAN="cached",
    ),
    "equilibria": _columns(
        VARCHAR="run_id candidate_id game",
        BIGINT="round",
        DOUBLE="value stability regret coupling diversity budget_used",
    ),
    "changes": _columns(
        VARCHAR="run_id module kind author description",
        BIGINT="change_id round proposals",
        DOUBLE="effect effect_low effect_high",
        BOOLEAN="kept",
    ),
    "prompts": _columns(
        VARCHAR="run_id program module instruction template", BIGINT="part demos nearest", DOUBLE="share"
    ),
    "objectives": _columns(VARCHAR="run_id kind name", BIGINT="rows", DOUBLE="before after"),
    "audit": _columns(
        VARCHAR="run_id id key purpose module model status error",
        TIMESTAMPTZ="started_at",
        BIGINT="calls tokens",
        DOUBLE="usd seconds",
    ),
    "champions": _columns(VARCHAR="run_id name", BIGINT="version", TIMESTAMPTZ="promoted_at", DOUBLE="score gain"),
    "checks": _columns(
        VARCHAR="run_id name kind",
        TIMESTAMPTZ="checked_at",
        BIGINT="version rows",
        DOUBLE="before now low high",
        BOOLEAN="drift",
    ),
    "arrivals": _columns(VARCHAR="run_id name row_id", TIMESTAMPTZ="seen_at"),
    "library": _columns(
        VARCHAR="run_id id kind idea text scored_by embedder",
        VARCHAR_LIST="tags parents",
        TIMESTAMPTZ="created_at",
        BIGINT="calls tokens",
        DOUBLE="score usd",
        FLOAT_LIST="embedding",
    ),
    "sweeps": _columns(
        VARCHAR="run_id name condition concept task source expected answer error",
        DOUBLE="intensity score",
        BIGINT="row_index wave tokens",
        BOOLEAN="truncated transient",
    ),
    "training": _columns(
        VARCHAR="run_id name", BIGINT="round examples", DOUBLE="progress seconds error arena", BOOLEAN="promoted"
    ),
    "hybrids": _columns(
        VARCHAR="run_id name verdict thresholds program model",
        TIMESTAMPTZ="finished_at",
        DOUBLE="max_loss program_score network_score hybrid_score gain gain_low gain_high saving",
        BIGINT="held_out_rows calls",
    ),
    "looks": _columns(VARCHAR="run_id comparison row_id"),
}
