"""An event loop whose clock jumps to the next timer, and whose threads are timers too."""

import asyncio
import contextvars
import random

_process = contextvars.ContextVar("process", default=None)


class Stuck(Exception):
    """Something is awaited that nothing will ever bring about."""


def _cancel(task):
    """Once it has begun, or the coroutines that it was given would never be awaited."""
    if not task.done():
        task.get_loop().call_soon(task.cancel)


class Process:
    """The tasks that were started under it, and those that they start."""

    def __init__(self):
        self.tasks, self.alive = set(), True
        self._context = contextvars.copy_context()
        self._context.run(_process.set, self)

    def run(self, function, *args):
        return self._context.copy().run(function, *args)

    def kill(self):
        self.alive = False
        for task in self.tasks:
            _cancel(task)


class Loop(asyncio.BaseEventLoop):
    def __init__(self, seed):
        super().__init__()
        self.now = 0.0
        self.dice = random.Random(f"timing {seed}")
        self.errors = []
        self._selector = self
        self._tasks = []

    def time(self):
        return self.now

    def select(self, timeout):
        if timeout is None:
            raise Stuck
        self.now += timeout

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def about(self, seconds):
        """Mostly less, and now and then several times as much."""
        return self.dice.expovariate(1 / seconds)

    def create_task(self, coroutine, *, name=None, context=None):
        task = asyncio.Task(coroutine, loop=self, name=name, context=context)
        self._tasks.append(task)
        if process := _process.get():
            process.tasks.add(task)
            if not process.alive:
                _cancel(task)
        return task

    def run_in_executor(self, executor, function, *args):
        future, process = self.create_future(), _process.get()

        def run():
            if future.cancelled() or (process and not process.alive):
                future.cancel()
                return
            try:
                future.set_result(function(*args))
            except Exception as error:
                future.set_exception(error)

        self.call_later(self.about(0.002), run)
        return future

    def call_exception_handler(self, context):
        self.errors.append(context.get("exception") or RuntimeError(context["message"]))

    def close(self):
        while left := [task for task in self._tasks if not task.done()]:
            for task in left:
                _cancel(task)
            self.run_until_complete(asyncio.wait(left))
        super().close()
