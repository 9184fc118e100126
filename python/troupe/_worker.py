"""What an agent starts for a Python job: it runs the script, and tells the job how that ended."""

from __future__ import annotations

import ctypes
import importlib
import os
import re
import signal
import sys
import traceback
import types

from troupe import _core, _standby
from troupe._sources import FrozenSources
from troupe.errors import StateError, TroupeError


def leave_the_job() -> None:
    """In a forked child, such as a `DataLoader`'s."""
    _core.drop_private_descriptors()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


def use_gpu(worker: _core.Worker, index: int) -> None:
    # The others stay in sight, so that NCCL can copy to them directly.
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join([visible.pop(index), *visible])
    share_torchs_libraries()
    own = os.path.join(os.path.dirname(_core.__file__), "lib", "libtroupe_nccl.so")
    worker.load_gpu_module(os.fsencode(os.environ.get("TROUPE_CUDA_MODULE") or own))


def share_torchs_libraries() -> None:
    """Lets troupe's module bind to the CUDA and NCCL that torch has loaded."""
    with open("/proc/self/maps") as maps:
        for path in set(re.findall(r"/.*/lib(?:cudart|nccl)[^/\n]*$", maps.read(), re.MULTILINE)):
            ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_GLOBAL)


def run_script(worker: _core.Worker, terms: _core.Terms) -> None:
    from troupe import _membership, _seeds

    if terms["device"] >= 0:
        use_gpu(worker, terms["device"])
    script = os.fsdecode(terms["script"])
    sources = FrozenSources({os.fsdecode(k): v for k, v in terms["sources"].items()}, script)
    sources.install()
    _membership.host = host = _membership.Host(worker, terms, sources)
    sys.argv = [os.fsdecode(word) for word in terms["arguments"]]
    sys.path[0] = os.path.dirname(script)
    main = types.ModuleType("__main__")
    main.__file__ = script
    sys.modules["troupe._worker"] = sys.modules["__main__"]
    sys.modules["__main__"] = main
    if "numpy" in sys.modules:
        importlib.import_module("numpy.random")
    _seeds.seed_all(terms["seed"])
    try:
        exec(sources.compile(script), vars(main))
    except SystemExit as end:
        if end.code not in (None, 0) or host.pid != os.getpid():
            raise
    if host.member is None:
        raise StateError(
            "the script has ended without making a troupe.Job; "
            "use `troupe launch` for a script that is written for torchrun"
        )
    host.before_end()
    host.member.finish()


def report(worker: _core.Worker, error: BaseException) -> None:
    host = getattr(sys.modules.get("troupe._membership"), "host", None)
    member = host and host.member
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SystemExit):
        text = f"the script has exited with {error.code!r}"
    own = os.path.dirname(__file__) + os.sep
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith(own)]
    if theirs:
        # Python has the frames of this file, above the script's, in the chain too.
        shown = traceback.TracebackException.from_exception(error)
        shown.stack = traceback.StackSummary.from_list(
            theirs if isinstance(error, TroupeError) else frames[frames.index(theirs[0]) :]
        )
        if not isinstance(error, SystemExit):
            worker.show_traceback("".join(shown.format()).encode(errors="backslashreplace"))
        if isinstance(error, TroupeError):
            text = f"{os.path.basename(theirs[-1].filename)}:{theirs[-1].lineno}: {error}"
    elif isinstance(error, SyntaxError):
        shown_alone = "".join(traceback.format_exception_only(error))
        worker.show_traceback(shown_alone.encode(errors="backslashreplace"))
    elif isinstance(error, TroupeError | _core.BadInput):
        text = str(error)
    kind = _core.Failure.FATAL if isinstance(error, TroupeError) else _core.Failure.EXCEPTION
    if isinstance(error, StateError | _core.BadInput) or not member:
        kind = _core.Failure.BAD_INPUT
    if member:
        member.stop_for(error)
    worker.fail(text.encode(errors="backslashreplace").decode()[:1000], kind)


def main() -> None:
    signal.signal(_core.HURRY_SIGNAL, signal.SIG_IGN)
    _standby.stand_by()
    worker = _core.start_worker()
    del os.environ["TROUPE_WORKER"]
    os.register_at_fork(after_in_child=leave_the_job)
    pid = os.getpid()
    try:
        try:
            try:
                importlib.import_module("torch")
            finally:
                terms = worker.await_job()
            run_script(worker, terms)
        except _core.Released:
            raise
        except BaseException as error:
            if os.getpid() != pid:
                raise
            report(worker, error)
    except _core.Released:
        _core.await_end_at_exit()


if __name__ == "__main__":
    main()
