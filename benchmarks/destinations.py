"""A backlog goes to one standard SQS queue, beside a Celery task that calls boto3 for each event.

The queue is moto's, and then a mock that only counts, and takes 10 ms for each call.
"""

import hashlib
import json
import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
from django.db import transaction

from celery_webhook_batch.destinations import services
from harness.aws import ACCOUNT, REGION, Moto, isolate
from harness.processes import wait_until
from tests.support.raw_server import RawServer, read_request

from .hub_rig import django_on_postgres, hub_site, row, start_worker
from .rig import event, family

KEY = {"access_key_id": "benchmark", "secret_access_key": "benchmark"}
SECONDS_PER_CALL = 0.01


@contextmanager
def on_moto():
    """Yield the server's URL, the queue's URL, a count of its messages, and its process."""

    def count():
        name = "ApproximateNumberOfMessages"
        return int(
            sqs.get_queue_attributes(QueueUrl=url, AttributeNames=[name])["Attributes"][name]
        )

    with tempfile.TemporaryDirectory() as folder, Moto(Path(folder)) as moto:
        url, sqs = moto.add_queue("orders"), moto.client("sqs")
        yield moto.url, url, count, psutil.Process(moto.popen.pid)


@contextmanager
def on_a_counting_mock():
    def answer(body):
        if not body.startswith(b"{"):
            return f"<Account>{ACCOUNT}</Account>"
        time.sleep(SECONDS_PER_CALL)
        entries = (fields := json.loads(body)).get("Entries", [fields])
        counts.append(len(entries))
        if "Entries" in fields:
            return json.dumps({"Successful": [{"Id": entry["Id"]} for entry in entries]})
        digest = hashlib.md5(fields["MessageBody"].encode()).hexdigest()
        return json.dumps({"MessageId": "1", "MD5OfMessageBody": digest})

    def serve(sock):
        while True:
            text = answer(read_request(sock).partition(b"\r\n\r\n")[2])
            sock.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())

    counts, url = [], f"https://sqs.{REGION}.amazonaws.com/{ACCOUNT}/orders"
    with RawServer(serve) as server:
        yield server.url, url, lambda: sum(counts), psutil.Process()


def with_publish(concurrency):
    def prepare(site, queue_url, total):
        from celery_webhook_batch.contrib.django import TenantWebhooks, publish_many

        destination = {"queue_url": queue_url, **KEY}
        service = TenantWebhooks("t", staff=True)
        service.create(kind="sqs", destination=destination, concurrency=concurrency)
        with transaction.atomic():
            publish_many([("order.paid", event(n)) for n in range(total)], tenant="t")
        return ()

    return prepare


def with_tasks(*worker_options):
    def prepare(site, queue_url, total):
        from .handwritten.aws_tasks import send_to_queue

        for number in range(total):
            send_to_queue.delay(queue_url, event(number))
        return worker_options

    return prepare


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def measure(start_queue, prepare, total):
    """Return the events a second, the worker's CPU ms for each event, and the mock's cores."""
    with start_queue() as (server_url, queue_url, count, mock), hub_site() as site:
        os.environ.update(
            AWS_ENDPOINT_URL=server_url, AWS_ACCESS_KEY_ID="a", AWS_SECRET_ACCESS_KEY="a"
        )
        services.forget_configuration()
        site.conf["imports"] += ["benchmarks.handwritten.aws_tasks"]
        site.configure(destinations=["sqs"]).app().set_default()
        worker = start_worker(site, *prepare(site, queue_url, total), wait=False)
        wait_until(lambda: count() >= total // 20, 120)  # Leave out the start of the worker.
        processes = family(worker)
        first, start, before = (
            count(),
            time.monotonic(),
            (cpu_seconds(processes), cpu_seconds([mock])),
        )
        while count() < total:
            time.sleep(0.1)
        events, seconds = total - first, time.monotonic() - start
        worker_cpu, mock_cpu = cpu_seconds(processes) - before[0], cpu_seconds([mock]) - before[1]
        return events / seconds, 1000 * worker_cpu / events, mock_cpu / seconds


def main():
    isolate()
    senders = {
        "A task for each event, on 2 processes": with_tasks(),
        "A task for each event, on 16 threads": with_tasks("-P", "threads", "-c", 16),
        "`publish`, in order": with_publish(1),
        "`publish`, with a `concurrency` of 16": with_publish(16),
    }
    queues = {"moto": (on_moto, 2000), "The counting mock": (on_a_counting_mock, 8000)}
    with django_on_postgres():
        row("Queue", "Sender", "Events a second", "Ratio", "Worker's CPU for each", "Mock's cores")
        print("|---|---|---:|---:|---:|---:|")
        for queue, (start_queue, total) in queues.items():
            baseline = None
            for sender, prepare in senders.items():
                rate, cpu, cores = measure(start_queue, prepare, total)
                baseline = baseline or rate
                row(
                    queue,
                    sender,
                    f"{rate:,.0f}",
                    f"{rate / baseline:.1f}×",
                    f"{cpu:.2f} ms",
                    f"{cores:.2f}",
                )


if __name__ == "__main__":
    main()
