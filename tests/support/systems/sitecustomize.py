"""Makes Linux look like the system in SIMULATED, in every Python that has this folder on its path.

Only lastbit's own code sees the change. Python's library and other packages have their own ports.
"""

import builtins
import ctypes
import os
import signal
import subprocess
import sys
import types
import warnings

SYSTEM = os.environ["SIMULATED"]
WINDOWS = SYSTEM == "win32"
ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
OURS = tuple(os.path.join(ROOT, name) for name in ("api", "checks", "cli", "core", "engine", "oracles"))
LIBRARY = (os.path.dirname(os.__file__), "<frozen", __file__)
LINUX_ONLY = "memfd_create sched_getaffinity sched_setaffinity posix_fallocate pidfd_open O_TMPFILE SIGRTMIN"
POSIX_ONLY = """fork register_at_fork killpg setsid getpgid getuid geteuid wait WNOHANG pread pwrite sysconf
    uname nice getloadavg fchmod SIGKILL SIGHUP SIGPIPE SIGALRM alarm setitimer pthread_sigmask"""
ABSENT = {*LINUX_ONLY.split(), *POSIX_ONLY.split() * WINDOWS}
VALUES = {("sys", "platform"): SYSTEM, ("os", "name"): "nt" if WINDOWS else "posix"}


def ours(through_library=False):
    """Whether lastbit called the function that asks."""
    frame = sys._getframe(1).f_back
    while through_library and frame and (name := frame.f_code.co_filename).startswith(LIBRARY):
        if "site-packages" in name:
            return False
        frame = frame.f_back
    return bool(frame) and frame.f_code.co_filename.startswith(OURS)


def disguise(module, name, value=None):
    def get(self):
        if not ours():
            return vars(self)[name]
        if value is None:
            raise AttributeError(f"{SYSTEM} has no {module.__name__}.{name}")
        return value

    setattr(type(module), name, property(get))


for module in (os, signal, sys):
    # importlib makes each new module with `type(sys)`.
    module.__class__ = type("Module", (types.ModuleType,), {"__new__": lambda _, *a: types.ModuleType(*a)})
    for name in ABSENT.intersection(vars(module)):
        disguise(module, name)
for (home, name), value in VALUES.items():
    disguise(sys.modules[home], name, value)

real_import, real_stat, real_popen, real_cdll = (
    __import__,
    os.stat,
    subprocess.Popen.__init__,
    ctypes.CDLL.__init__,
)


def refuse_linux_files(path):
    if str(path).startswith(("/proc/", "/sys/", "/dev/shm")) and ours(through_library=True):
        raise FileNotFoundError(2, "No such file or directory", path)


def stat(path, **options):
    refuse_linux_files(path)
    return real_stat(path, **options)


def importing(name, *args, **options):
    if name in ("resource", "fcntl", "pwd", "grp", "termios") and ours():
        raise ModuleNotFoundError(name)
    return real_import(name, *args, **options)


def popen(self, *args, **options):
    if ours(through_library=True):
        assert not options.keys() & {"pass_fds", "preexec_fn", "process_group"}, "not supported on Windows"
        options["start_new_session"] = False
    real_popen(self, *args, **options)


def cdll(self, name, *args, **options):
    if name is None and ours():
        raise TypeError("LoadLibrary() argument 1 must be str, not None")
    real_cdll(self, None if name == "ucrtbase" else name, *args, **options)


def is_held(path):
    """Open or mapped in this process."""
    path = os.path.realpath(path)
    with open("/proc/self/maps", "rb") as maps:
        mapped = os.fsencode(path) + b"\n" in maps.read()
    return mapped or path in (os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd"))


def audit(event, args):
    global looking
    if looking or event not in ("open", "os.remove", "os.rename", "os.truncate"):
        return
    if event == "open":
        refuse_linux_files(args[0])
    elif WINDOWS and ours(through_library=True):
        looking = True
        paths = args[:2] if event == "os.rename" else args[:1]
        held = any(not isinstance(path, int) and is_held(path) for path in paths)
        looking = False
        if held:
            raise PermissionError(13, "The file is being used by another process", str(args[0]))


looking, os.stat = False, stat
sys.addaudithook(audit)
if WINDOWS:
    builtins.__import__, subprocess.Popen.__init__, ctypes.CDLL.__init__ = importing, popen, cdll
    # With PYTHONWARNDEFAULTENCODING: text that names no encoding would be cp1252.
    warnings.filterwarnings("ignore", category=EncodingWarning)
    warnings.filterwarnings("error", category=EncodingWarning, module=r"lastbit\.")
