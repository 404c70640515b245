"""A Celery application. A worker imports it; run as a script, it sends tasks and prints results."""

import os
import time

from celery import Celery, Task

PATIENCE_SECONDS = 120
QUEUE_TYPE = os.environ["QUEUE_TYPE"]

app = Celery("celery_app", broker=os.environ["BROKER_URL"], backend="rpc://")
app.conf.update(
    task_default_queue=f"celery-{QUEUE_TYPE}",
    task_default_queue_type=QUEUE_TYPE,
    # With quorum queues Celery delays a task through its chain of 28 topic exchanges.
    task_default_exchange_type="topic" if QUEUE_TYPE == "quorum" else "direct",
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    broker_transport_options={"confirm_publish": True},
    control_exchange=f"celery-{QUEUE_TYPE}",
)


@app.task(name="echo")
def echo(value: int) -> int:
    return value


@app.task(name="clock")
def clock() -> float:
    return time.time()


@app.task(name="flaky", bind=True, max_retries=5)
def flaky(self: Task) -> int:
    if self.request.retries < 2:
        raise self.retry(countdown=1)
    return self.request.retries


def main() -> None:
    sent_at = time.time()
    delayed = clock.apply_async(countdown=2)
    retried = flaky.delay()
    print("retries:", retried.get(PATIENCE_SECONDS))
    print("waited for the countdown:", delayed.get(PATIENCE_SECONDS) - sent_at >= 1.9)

    # More tasks wait for their time than the prefetch allows, and must not stall the next one.
    for value in range(5):
        echo.apply_async((value,), countdown=3600)
    print("echo:", echo.apply_async((2**40,), headers={"large": 2**40}).get(PATIENCE_SECONDS))
    print("workers:", len(app.control.ping(timeout=PATIENCE_SECONDS, limit=1)))


if __name__ == "__main__":
    main()
