"""`not_watching` and `acting_as` cover exactly their block, in any kind of function."""

import asyncio
from contextvars import copy_context
from functools import partial

import pytest

from celery_webhook_batch import ConfigurationError
from celery_webhook_batch.hub.events.watching import is_watching, not_watching
from celery_webhook_batch.hub.tenants.audit import acting_as, current_actor

each_block = pytest.mark.parametrize(
    ("block", "is_inside"),
    [
        (not_watching, lambda: not is_watching()),
        (partial(acting_as, "importer"), lambda: current_actor().name == "importer"),
    ],
    ids=["not_watching", "acting_as"],
)


@each_block
def test_a_decorated_function_runs_inside_the_block(block, is_inside):
    @block()
    def plain(depth):
        return [*(plain(depth - 1) if depth else ()), is_inside()]

    @block()
    async def asynchronous():
        await asyncio.sleep(0)
        return is_inside()

    async def together():
        return await asyncio.gather(asynchronous(), asynchronous()), is_inside()

    assert plain(1) == [True, True]
    assert asyncio.run(together()) == ([True, True], False)
    assert not is_inside()


@each_block
def test_an_exception_ends_the_block_and_reaches_the_caller(block, is_inside):
    with pytest.raises(KeyError), block():
        raise KeyError
    assert not is_inside()


@each_block
def test_a_generator_cannot_be_decorated(block, is_inside):
    def plain():
        yield

    async def asynchronous():
        yield

    for generator in (plain, asynchronous):
        with pytest.raises(ConfigurationError, match="cannot decorate a generator"):
            block()(generator)


@each_block
def test_a_block_that_ends_in_another_context_says_that_it_had_no_effect(block, is_inside):
    copy_context().run((manager := block()).__enter__)
    with pytest.raises(ConfigurationError, match="make the dependency async"):
        manager.__exit__(None, None, None)


def test_a_task_is_watched_again_once_the_blocks_around_its_start_have_ended():
    with not_watching():
        with not_watching():
            task = copy_context()
        assert not task.run(is_watching)
    assert task.run(is_watching)
