"""All that changes how the interpreter behaves. No code outside this folder may, and a test holds it to that.

A patch only tells a listener what happened, so this folder imports nothing else of proveout's. Its frames
are looked through when a read is put down to the code that made it. `make test-pythons` tests it on each
version of Python.

To learn what an attempt depends on, for reuse:

    audit.py
        sys.addaudithook                    files that are opened or listed, and programs that are run
        os.stat, os.lstat, os.access        tests for a file, of which no audit event tells
        _StringGlobber.lstat                the same in Path.glob, on Python 3.13
        _Environ.__getitem__, .__iter__     variables that are looked up in os.environ
        _interpreters.create                subinterpreters, whose reads cannot be seen, on Python 3.14
        SourceFileLoader.get_code           modules that are loaded, and so that no stale .pyc runs
    imports.py
        builtins.__import__, _gcd_import,   who imports what, even if it is loaded already
        importlib.util.find_spec
    subprocesses.py, child/sitecustomize.py
        Popen.__init__, os.putenv           a Python subprocess runs audit.py too, and reports back
        os.register_at_fork                 and so does a forked child

To see each model request, and to know when one may have gone unseen:

    connections.py
        sys.meta_path                       an HTTP client is patched as soon as it has been imported
        audit.py's hook                     other sockets, http.client's requests, and subprocesses
        BaseProcess.start                   and the processes of multiprocessing
        gRPC's calls                        whose sockets are not Python's
    http_clients/
        httpx, httpx2                       the stock transports, and the choice of a custom one
        aiohttp                             each request gets a last middleware
        urllib3                             urlopen, and so requests and botocore
    guardrails.py
        OpenAI Agents, pydantic-ai          a call that they block is not taken for one that ran

To make an assert a check:

    asserts.py
        the user's code is rewritten        which asserts held, what was caught, and coroutines that are kept

To let many attempts share a process:

    containment.py
        sys.stdout, sys.stderr              a print goes to its own attempt's log
        os._exit                            ends the attempt, and not the worker
        the loop's set_task_factory         an eval's tasks end with it, whichever factory makes them
        the loop's default executor         asyncio.to_thread does not limit concurrency
        Thread.start,                       code in a thread belongs to the attempt that started it
        ThreadPoolExecutor.submit,
        ThreadPool.apply_async, ._map_async, .imap, .imap_unordered
        Future.__init__,                    a failure in another process is not lost
        BaseProcess.start, .exitcode
        BaseEventLoop.call_exception_handler,   nor one in a callback, or in a server's handler
        BaseServer.handle_error
        Popen.__new__                       a cancelled call's processes are killed
        warnings._warn_unawaited_coroutine  a forgotten await is an error
        gc.callbacks                        and another attempt's garbage is not taken for one
    interrupts.py
        PyThreadState_SetAsyncExc,          cancelled code stops, even if it never awaits
        sys.settrace
"""
