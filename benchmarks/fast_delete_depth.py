"""What each of Redis's list commands costs, by how deep in a queue it has to work.

python -m benchmarks.fast_delete_depth

The table shows why scattered matches cannot be deleted in a time proportional to the queue's
length: every command that can reach into a list costs more the deeper it reaches. The times are
Redis's own, from INFO commandstats.
"""

import tempfile
from pathlib import Path

from harness.redis_server import RedisServer

from .fast_delete import fill

LENGTH, DEPTHS, REPEATS = 400_000, (2_000, 20_000, 200_000), 25
MARKER = b"\0marker"


def least_microseconds(client, commands, name):
    """Run the commands several times, and return the least time that the command `name` took."""
    times = []
    for _ in range(REPEATS):
        client.config_resetstat()
        for command in commands:
            client.execute_command(*command)
        times.append(client.info("commandstats")[f"cmdstat_{name.lower()}"]["usec_per_call"])
    return min(times)


def costs_at(client, depth):
    """Return each command's cost at this distance from the head. The queue is left as it was."""
    message = client.lindex("celery", depth)
    insert_and_remove = [
        ("LINSERT", "celery", "BEFORE", message, MARKER),
        ("LREM", "celery", 1, MARKER),
    ]
    commands = {
        "LINDEX": [("LINDEX", "celery", depth)],
        "LRANGE": [("LRANGE", "celery", depth, depth + 99)],
        "LSET": [("LSET", "celery", depth, message)],
        "LINSERT": insert_and_remove,
        "LREM": insert_and_remove,
    }
    return {name: least_microseconds(client, commands[name], name) for name in commands}


def main():
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as server:
        fill(server, LENGTH, 0, 10)
        version = server.client.info("server")["redis_version"]
        costs = [costs_at(server.client, depth) for depth in DEPTHS]
    headings = " | ".join(f"{depth:,} deep (µs)" for depth in DEPTHS)
    print(f"| Redis {version} | {headings} | Last to previous |\n|---|" + "---:|" * 4)
    for name in costs[0]:
        cells = " | ".join(f"{cost[name]:,.0f}" for cost in costs)
        print(f"| `{name}` | {cells} | {costs[-1][name] / costs[-2][name]:.1f} |")


if __name__ == "__main__":
    main()
