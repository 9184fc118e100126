"""Imports torch, reads descriptor 3 to its end, and then becomes a script or module.

Usage: python -c THIS file|module NAME [ARGS]

It reads fields with NUL between them: how to make a process group (env, tcp or nothing), the index
of this worker's GPU, and any number of NAME=VALUE.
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
    with open(3, "rb") as launcher:
        fields = [os.fsdecode(field) for field in launcher.read().split(b"\0")]
    if len(fields) < 2:
        os._exit(1)
    os.environ.update(field.partition("=")[::2] for field in fields[2:])
    importlib.invalidate_caches()

    if fields[0]:
        torch = importlib.import_module("torch")
        host, port = os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"]
        store = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        has_gpu = torch.cuda.is_available()
        if has_gpu:
            torch.cuda.set_device(int(fields[1]))
        torch.distributed.init_process_group(
            "nccl" if has_gpu else "gloo",
            init_method=f"tcp://{store}" if fields[0] == "tcp" else "env://",
            rank=int(os.environ["RANK"]),
            world_size=int(os.environ["WORLD_SIZE"]),
        )

    if is_module:
        vars(runpy)["_run_module_as_main"](name)
        return
    path = os.path.join(os.getcwd(), name) if sys.version_info[:2] > (3, 8) else name
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    main.update(__file__=path, __cached__=None, __loader__=loader)
    exec(compile(loader.get_data(path), path, "exec"), main)


stand_by()
