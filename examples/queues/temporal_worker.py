"""Temporal runs an activity at least once; its task id makes the order happen at most once.

temporal server start-dev
python examples/queues/temporal_worker.py
temporal workflow execute --task-queue orders --type Order --input '"order-1042"'
"""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from order import check_out

    import profilelease


def lease_and_order(order_id):
    try:
        with profilelease.acquire(tag="buyers", task=order_id, wait=10) as lease:
            check_out(lease)
    except profilelease.AlreadyDone as done:  # as when a worker dies before Temporal has its result
        return str(done)
    return f"Placed {order_id} with {lease.profile}."


@activity.defn
async def place_order(order_id: str) -> str:
    # If Temporal cancels this attempt, the thread goes on, so no payment is cut short. The next attempt waits for it.
    ordering = asyncio.create_task(asyncio.to_thread(lease_and_order, order_id))
    while not ordering.done():
        activity.heartbeat()  # without it, only start_to_close_timeout would show that a worker has died
        await asyncio.wait([ordering], timeout=1)
    return ordering.result()


@workflow.defn
class Order:
    @workflow.run
    async def run(self, order_id: str) -> str:
        return await workflow.execute_activity(
            place_order,
            order_id,
            heartbeat_timeout=timedelta(seconds=10),
            start_to_close_timeout=timedelta(hours=1),
            schedule_to_close_timeout=timedelta(days=1),
            # NeedsReview is retried too: until a person gives a verdict, `acquire` refuses the task.
            retry_policy=RetryPolicy(
                maximum_interval=timedelta(seconds=30),
                non_retryable_error_types=["InvalidInput", "UnknownProfile"],
            ),
        )


async def main():
    client = await Client.connect(os.environ.get("TEMPORAL_ADDRESS", "127.0.0.1:7233"))
    await Worker(
        client, task_queue="orders", workflows=[Order], activities=[place_order], max_concurrent_activities=2
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
