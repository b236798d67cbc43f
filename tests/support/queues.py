"""Fills and reads a broker's queue."""


def contents(redis, key="celery"):
    return redis.client.lrange(key, 0, -1)


def fill(app, count, every=2):
    with app.producer_or_acquire() as producer:
        for n in range(count):
            app.send_task("ham" if n % every else "spam", [n], producer=producer)
