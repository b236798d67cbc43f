"""What a team would write without this package: a task that calls boto3 for each event."""

import json
from functools import cache

import boto3
from botocore.config import Config
from celery import shared_task

from harness.aws import REGION


@cache
def _client():
    return boto3.Session().client("sqs", REGION, config=Config(max_pool_connections=32))


@shared_task(ignore_result=True, acks_late=True)
def send_to_queue(queue_url, event):
    _client().send_message(QueueUrl=queue_url, MessageBody=json.dumps(event))
