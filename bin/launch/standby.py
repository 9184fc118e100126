"""Imports torch, waits for a byte on descriptor 3, and then becomes a script or module.

Usage: python -c THIS file|module NAME [ARGS]
"""


def stand_by() -> None:
    import sys

    # Before any other import, which must not find what a cold start would not.
    searches_here = sys.path[:1] == [""]
    if searches_here:
        del sys.path[0]
    import contextlib
    import importlib.machinery
    import os
    import runpy

    is_module, name = sys.argv[1] == "module", sys.argv[2]
    sys.argv[:3] = ["-m" if is_module else name]
    if searches_here:
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(name)))
    main = vars(sys.modules["__main__"])
    del main["stand_by"]
    main["__doc__"] = None

    # torch imports the last when the first optimizer is made. The script meets any error again.
    for module in ("torch", "torch.distributed", "torch._dynamo"):
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    if not os.read(3, 1):
        os._exit(1)
    os.close(3)
    importlib.invalidate_caches()

    if is_module:
        vars(runpy)["_run_module_as_main"](name)
        return
    path = os.path.join(os.getcwd(), name) if sys.version_info[:2] > (3, 8) else name
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    main.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec"), main)


stand_by()
