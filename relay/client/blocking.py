"""Blocking versions of `watch`, `decide` and the other async functions, for scripts with no event loop."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from relay.client import api, watching

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _awaited(function: Callable[Arguments, Coroutine[Any, Any, Result]]) -> Callable[Arguments, Result]:
    @wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return asyncio.run(function(*arguments, **options))

    return call


def _iterated(
    function: Callable[Arguments, AsyncGenerator[Result, None]],
) -> Callable[Arguments, Generator[Result, None, None]]:
    @wraps(function)
    def iterate(*arguments: Arguments.args, **options: Arguments.kwargs) -> Generator[Result, None, None]:
        # The loop runs only while the next item is awaited, so between items the script may call `decide`.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            items = function(*arguments, **options)
            while (item := runner.run(_next(items))) is not None:
                yield item

    return iterate


async def _next(items: AsyncGenerator[Result, None]) -> Result | None:
    return await anext(items, None)


watch = _iterated(watching.watch)
decide = _awaited(api.decide)
answer = _awaited(api.answer)
edit = _awaited(api.edit)
tell = _awaited(api.tell)
dismiss = _awaited(api.dismiss)
cancel = _awaited(api.cancel)
end = _awaited(api.end)
add_rule = _awaited(api.add_rule)
remove_rule = _awaited(api.remove_rule)

__all__ = ["add_rule", "answer", "cancel", "decide", "dismiss", "edit", "end", "remove_rule", "tell", "watch"]
