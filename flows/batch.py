"""Drafts prompts for each idea in a file."""

import asyncio
from typing import Any

from prefect import flow

from stackelberg_core.library.briefs import Brief, read_briefs
from stackelberg_core.library.studio import Drafts, Studio
from stackelberg_core.store.home import Home
from stackelberg_tasks.stage import uncached


@flow(name="batch", persist_result=False)
async def batch(
    file: str,
    options: dict[str, Any] | None = None,
    models: dict[str, str] | None = None,
    workers: int = 4,
    home: str | None = None,
) -> dict[int, Drafts | str]:
    """Gives each row's drafts, or what went wrong with it. Run again, it resumes.

    Args:
        file: A text file with an idea a line, or a table with an idea column.
        options: Such as count and persona, for rows that do not set their own.
        models: By role: structure, wording, tighten, task and judge. The default is the user's settings.
        workers: How many ideas are worked on at once.
        home: The folder or s3:// prefix for all state.
    """
    rows, slots = read_briefs(file, options or {}), asyncio.Semaphore(max(1, workers))
    briefs = list(dict.fromkeys(row for row in rows.values() if isinstance(row, Brief)))

    async def work(brief: Brief) -> Drafts | str:
        async with slots:
            try:
                return await uncached(studio.draft, brief)
            except Exception as error:  # one row's failure must not lose the others
                return str(error) or type(error).__name__

    async with Studio(Home.at(home), models or {}).opened(briefs) as studio:
        results = dict(zip(briefs, await asyncio.gather(*map(work, briefs)), strict=True))
    return {line: results[row] if isinstance(row, Brief) else row for line, row in rows.items()}
