"""The demo, and the same job outside the checkout from an installed copy."""

import re
import shutil
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import psutil
import pytest

from harness.processes import ROOT, Process
from tests.support.docs import run_readme
from tests.support.variants import first_and_variants


def run_demo(python, folder):
    demo = subprocess.run(
        [python, "-m", "harness.demo"], cwd=folder, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "lost: 0   out of order: 0" in demo.stdout
    for part in ("(a repeat: same id, same bytes)", "slowly", "503: down", "was set aside"):
        assert part in demo.stdout


def copy_demo(folder):
    for name in ("harness", "example_project"):
        shutil.copytree(ROOT / name, folder / name)


@pytest.mark.thorough  # It repeats `make demo`.
def test_the_demo_loses_nothing_and_leaves_no_process(tmp_path, monkeypatch):
    copy_demo(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    run_demo(sys.executable, tmp_path)
    places = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert [place for place in places if place.startswith(str(tmp_path))] == []


@pytest.mark.parametrize(
    "framework",
    first_and_variants("django", "Flask", "fastapi"),
)
@pytest.mark.thorough
def test_the_shop_that_stays_up_prints_addresses_that_work(tmp_path, framework):
    command = [sys.executable, "-m", "harness.playground", framework]
    with Process(command, tmp_path / "log", cwd=ROOT) as shop:
        try:
            shop.wait_for_output("Ctrl-C")
            portal, for_staff, api, _ = re.findall(r"http://\S+", shop.output())
            browser = build_opener(ProxyHandler({}), HTTPCookieProcessor())
            assert b"Accounting" in browser.open(portal).read()
            expected = b"Log in" if framework == "django" else b"Events waiting"
            assert expected in browser.open(for_staff).read()
            with pytest.raises(HTTPError, match="401"):
                browser.open(api)
            browser.addheaders = re.findall(r"-H '(\w+): (.*?)'", shop.output())
            assert b"Accounting" in browser.open(api).read()
        finally:
            shop.stop()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_readme_and_the_demo(site, tmp_path, source):
    requirement = f"git+file://localhost{ROOT}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-o", tmp_path, ROOT], check=True)
        requirement = next(tmp_path.glob("*.whl")).as_uri()
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    python = tmp_path / "env/bin/python"
    install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run([*install, f"celery-webhook-batch @ {requirement}"], check=True)
    run_readme(site, python)  # With neither Django nor Flask installed.
    subprocess.run([*install, f"celery-webhook-batch[demo] @ {requirement}"], check=True)
    assert list(tmp_path.glob("env/lib/*/site-packages/celery_webhook_batch/py.typed"))
    assert list(tmp_path.glob("env/lib/*/site-packages/celery_webhook_batch/**/portal.css"))
    copy_demo(tmp_path)
    run_demo(python, tmp_path)


@pytest.mark.slow
def test_pip_refuses_a_kombu_beside_a_redis_py_that_it_cannot_use():
    command = [sys.executable, "-m", "pip", "install", "--dry-run", "--ignore-installed", ROOT]
    result = subprocess.run([*command, "kombu==5.7.0", "redis==5.2.1"], capture_output=True)
    assert b"ResolutionImpossible" in result.stderr
