"""Ways to call `verify` such that Python would drop its failure, and ways to handle one."""

import _thread
import asyncio
import atexit
import contextlib
import logging
import multiprocessing
import os
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

FORKING = multiprocessing.get_context("fork")
KEPT = []
DROPPED, HANDLED = [], []


def dropped(way):
    DROPPED.append(way)
    return way


def handled(way):
    HANDLED.append(way)
    return way


@dropped
def joined_thread(verify):
    thread = threading.Thread(target=verify)
    thread.start()
    thread.join()


@dropped
def thread_that_outlives_the_call(verify):
    threading.Timer(0.05, verify).start()


@dropped
def low_level_thread(verify):
    started, count = threading.Event(), _thread._count()
    _thread.start_new_thread(lambda: (started.set(), verify()), ())
    started.wait()
    while _thread._count() > count:
        time.sleep(0.01)


@dropped
def thread_that_exits_with_a_status(verify):
    def work():
        try:
            verify()
        except ValueError:
            sys.exit(1)

    joined_thread(work)


async def _later(verify):
    await asyncio.sleep(0.01)
    verify()


@dropped
async def task_that_is_only_waited_for(verify):
    logging.disable()
    await asyncio.wait([asyncio.create_task(_later(verify))])


@dropped
def task_that_is_kept(verify):
    async def main():
        KEPT.append(asyncio.create_task(_later(verify)))
        await asyncio.wait(KEPT)

    asyncio.run(main())


@dropped
async def task_that_is_never_waited_for(verify):
    KEPT.append(asyncio.create_task(_later(verify)))


@dropped
async def callback_of_a_loop(verify):
    asyncio.get_running_loop().call_soon(verify)
    await asyncio.sleep(0)


@dropped
async def executor_of_a_loop(verify):
    await asyncio.wait([asyncio.get_running_loop().run_in_executor(None, verify)])


@dropped
def unread_future(verify):
    ThreadPoolExecutor().submit(verify)


@dropped
def unread_map_in_processes(verify):
    with ProcessPoolExecutor(1, FORKING) as pool:
        pool.map(verify, [None])


@dropped
def callback_of_a_future(verify):
    with ThreadPoolExecutor() as pool:
        pool.submit(int).add_done_callback(verify)


@dropped
def unread_pool_result(verify):
    with ThreadPool(1) as pool:
        pool.apply_async(verify).wait()


@dropped
def finalizer(verify):
    class Store:
        def __del__(self):
            verify()

    store = Store()
    store.itself = store


@dropped
def exit_handler(verify):
    atexit.register(verify)


@dropped
def joined_process(verify):
    process = FORKING.Process(target=verify)
    process.start()
    process.join()
    process.close()


@dropped
def process_that_outlives_the_call(verify):
    FORKING.Process(target=verify).start()


@dropped
def thread_in_a_process(verify):
    joined_process(lambda: joined_thread(verify))


@dropped
def fork_that_raises(verify):
    if not (pid := os.fork()):
        verify()
        os._exit(0)
    os.waitpid(pid, 0)


@dropped
def fork_that_always_exits_with_zero(verify):
    if not (pid := os.fork()):
        try:
            verify()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)


@dropped
def fork_that_is_never_waited_for(verify):
    if not (pid := os.fork()):
        try:
            verify()
        except ValueError:
            os._exit(3)
        os._exit(0)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


@dropped
def exit_of_the_process(verify):
    try:
        verify()
    except ValueError:
        os._exit(0)


@dropped
def exit_of_python(verify):
    try:
        verify()
    except ValueError:
        sys.exit()


@dropped
def exit_after_a_failed_exec(verify):
    with contextlib.suppress(OSError):
        os.execv("/no/such/program", ["program"])
    exit_of_the_process(verify)


@dropped
def coroutine_that_is_never_awaited(verify):
    try:
        verify()
    except ValueError:
        _ = _later(verify)


@handled
async def gathered_task(verify):
    await asyncio.gather(_later(verify), return_exceptions=True)


@handled
async def cancelled_task(verify):
    asyncio.create_task(_later(verify)).cancel()


@handled
def future_that_is_read(verify):
    with ThreadPoolExecutor() as pool:
        assert pool.submit(verify).exception()


@handled
def pool_result_that_is_read(verify):
    with FORKING.Pool(1) as pool, contextlib.suppress(ValueError):
        pool.map(verify, [None])


@handled
def pool_that_is_left_open(verify):
    KEPT.append(FORKING.Pool(1))
    KEPT[0].apply(int)


@handled
def manager_and_executor_that_are_left_open(verify):
    KEPT.extend([FORKING.Manager(), ProcessPoolExecutor(1, FORKING)])
    KEPT[1].submit(int).result()


@handled
def process_whose_status_is_read(verify):
    process = FORKING.Process(target=verify)
    process.start()
    process.join()
    assert process.exitcode == 1


@handled
def process_that_is_terminated(verify):
    process = FORKING.Process(target=time.sleep, args=[600])
    process.start()
    process.terminate()


@handled
def fork_whose_status_is_read(verify):
    if not (pid := os.fork()):
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3


def sound(*_):
    pass


def broken(*_):
    raise ValueError("no good")
