"""A sensitive step and `next_task` beside a page that never falls quiet, against a quiet page."""

import os
import time
from functools import partial

from benchmarks.measuring import bench, interleave, show, show_ratio, sized
from examples.shop import Response
from tests.support.network.site import Late, Site
from tests.support.product import stores, tabs
from tests.support.product.workers import Crew

POLL_S = 2
TASKS = sized(15, 1)
BUTTON = """<button onclick="fetch('/order', {method: 'POST', body: Math.random()})">Order</button>"""
POLLS = "<script>(async () => { for (;;) await fetch('/bus', {method: 'POST', body: 'news'}) })()</script>"
SCENES = {  # the worker's page, and what befalls the tab before it
    "A quiet page": ("/quiet", None),
    "A page that long-polls": ("/polling", None),
    "Beside a crashed tab": ("/quiet", tabs.crash),
    "Beside a tab with a dialog": ("/quiet", tabs.open_dialog),
}
TASK = """with lease.step('order', sensitive=True): page.click('button')
lease.next_task(task)"""


def task_s(worker):
    began = time.perf_counter()
    worker.do(TASK, task=os.urandom(8).hex())
    return time.perf_counter() - began


def tasks_s(worker):
    return sum(task_s(worker) for _ in range(TASKS)) / TASKS


if __name__ == "__main__":
    with bench(), Site() as site, Crew() as crew:
        site.serve("/quiet", BUTTON)
        site.serve("/polling", BUTTON + POLLS)
        site.routes["POST", "/bus"] = lambda request: Late(partial(time.sleep, POLL_S))
        site.routes["POST", "/order"] = lambda request: Response("ok")
        workers, firsts = [], []
        for number, (path, befall) in enumerate(SCENES.values()):
            stores.add(name := f"bench-{number}")
            workers.append(worker := crew.worker().acquire(name, task=name).launch(site))
            if befall:
                worker.do("page.goto('/quiet')")
                befall(worker)
            worker.do("page.goto(path)", path=path)
            firsts.append(task_s(worker))
        quiet, *others = interleave(9, *(partial(tasks_s, worker) for worker in workers))
        for title, times in zip(list(SCENES)[1:], others, strict=True):
            show_ratio(f"{title}, against quiet", times, quiet, at_most=1.3)
        for title, first_s in zip(SCENES, firsts, strict=True):
            show(f"{title}: the first task", [first_s], " s")
        for worker in workers:
            worker.finish()
