INTERRUPTED_COMMANDS = """
import signal
from celery_webhook_batch.runtime.core import runtime_for

link, is_in_a_call, interruptions = runtime_for(app).scripts.link, False, 0

def interrupt(*_):
    global is_in_a_call
    if is_in_a_call:
        is_in_a_call = False
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, interrupt)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
while interruptions < 200:
    try:
        is_in_a_call = True
        link.execute([("EXISTS", *range(5000))], repeatable=True)
        is_in_a_call = False
    except KeyboardInterrupt:
        interruptions += 1
signal.setitimer(signal.ITIMER_REAL, 0)
assert link.execute([("ECHO", 7)], repeatable=True) == [b"7"]
"""


def test_an_exception_from_a_signal_handler_ends_only_the_command(site):
    """Ctrl-C and Celery's soft time limit raise such an exception at any point."""
    site.python(INTERRUPTED_COMMANDS).check()
