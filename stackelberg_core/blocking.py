"""Runs a coroutine from ordinary code."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def in_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def run_blocking(work: Coroutine[Any, Any, Result]) -> Result:
    """Where a loop is already running, as in a notebook, it gets a thread of its own. An interrupt cancels it."""
    if not in_a_loop():
        return asyncio.run(work)
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    with ThreadPoolExecutor(1) as thread:
        task = runner.get_loop().create_task(work)
        try:
            return thread.submit(runner.get_loop().run_until_complete, task).result()
        finally:
            runner.get_loop().call_soon_threadsafe(task.cancel)
            thread.submit(runner.close)
