"""Lets pytest-celery drive local processes where it expects Docker containers."""

from signal import Signals


class LocalContainer:
    def __init__(self, process, name, url=None):
        self.process = process
        self.name = self.id = name
        self.celeryconfig = {"url": url, "host_url": url}

    @property
    def status(self):
        return "running" if self.process.running else "exited"

    def ready(self):
        return self.process.running

    def logs(self):
        return self.process.output()

    def kill(self, signal="SIGKILL"):
        if signal == "SIGKILL":
            self.process.kill()
        else:
            self.process.popen.send_signal(Signals[signal])

    def restart(self, timeout=None):
        self.process.stop()
        self.process.start()

    def reload(self):
        """A process has no cached state to refresh."""

    def teardown(self):
        self.process.kill()
