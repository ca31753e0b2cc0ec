"""MicroPython source: mounts a real VfsFat or VfsLfs2 on a RAM disk at /, and makes chosen operations fail."""

import os
import sys

_WRITING = ("create", "write", "close", "mkdir", "remove", "rename", "rmdir")


class Fault:
    """Strikes the operation numbered ``at``. ``how`` is one of the keys in test_failing_flash.py."""

    def __init__(self, how="", at=-1):
        self.how, self.left, self.has_struck = how, at, False

    def _is_due(self):
        self.left -= 1
        self.has_struck |= self.left == -1
        return self.left == -1

    def file_operation(self, name, function, *arguments):
        if self.how == "power" and self.has_struck:
            raise OSError(5)
        if self.how.startswith("block") or (self.how != "error" and name not in _WRITING):
            return function(*arguments)
        is_due = self._is_due()
        if is_due and self.how == "late":
            function(*arguments)
        if is_due or (self.has_struck and self.how == "worn"):
            raise OSError(5)
        return function(*arguments)

    def fails_block(self):
        return self.how.startswith("block") and (self._is_due() or (self.has_struck and self.how == "block power"))


class Disk:
    def __init__(self, data):
        self.data, self.fault, self.files = data, Fault(), []

    def readblocks(self, block, buffer, offset=0):
        start = Flash.block * block + offset
        buffer[:] = memoryview(self.data)[start : start + len(buffer)]

    def writeblocks(self, block, buffer, offset=0):
        if self.fault.fails_block():
            return -5
        start = Flash.block * block + offset
        self.data[start : start + len(buffer)] = buffer
        return 0

    def ioctl(self, operation, argument):
        if operation == 6:
            return self.writeblocks(argument, b"\xff" * Flash.block)
        return {4: len(self.data) // Flash.block, 5: Flash.block}.get(operation, 0)


class WrittenFile:
    def __init__(self, file, disk):
        self._file, self._disk = file, disk

    def write(self, data):
        return self._disk.fault.file_operation("write", self._file.write, data)

    def close(self):
        return self._disk.fault.file_operation("close", self._file.close)


class Watched:
    """Stands between os and the real file system."""

    def __init__(self, disk):
        self._disk, self._real = disk, Flash.file_system(disk)

    def open(self, path, mode):
        if "w" not in mode:
            return self._disk.fault.file_operation("open", self._real.open, path, mode)
        self._disk.fault.file_operation("create", lambda: self._disk.files.append(self._real.open(path, mode)))
        return WrittenFile(self._disk.files[-1], self._disk)

    def statvfs(self, path):
        facts = list(self._disk.fault.file_operation("statvfs", self._real.statvfs, path))
        facts[4] += Flash.overstated_blocks
        return facts

    def __getattr__(self, name):
        return lambda *arguments: self._disk.fault.file_operation(name, getattr(self._real, name), *arguments)


class Flash:
    file_system = disk = saved = None
    overstated_blocks, block = 0, 512


def format_flash(file_system, blocks, block=512):
    Flash.block = block
    Flash.file_system = getattr(os, file_system)
    disk = Disk(bytearray(block * blocks))
    Flash.file_system.mkfs(disk)
    _mount(disk.data)


def _mount(data):
    if Flash.disk:
        Flash.disk.fault = Fault("block power", 0)
        for file in Flash.disk.files:  # Or the collector would close them, after freeing their file system.
            try:  # noqa: SIM105
                file.close()
            except OSError:
                pass
    os.umount("/")
    Flash.disk = Disk(bytearray(data))
    os.mount(Watched(Flash.disk), "/")
    os.chdir("/")


def save_flash():
    Flash.saved = bytes(Flash.disk.data)


def restore_flash(how="", at=-1):
    _mount(Flash.saved)
    Flash.disk.fault = Fault(how, at)


def restart_flash():
    _mount(Flash.disk.data)


def has_struck():
    return Flash.disk.fault.has_struck


def remount_flash():
    fault = Flash.disk.fault
    restart_flash()
    Flash.disk.fault = fault


def overstate_free_blocks(count):
    Flash.overstated_blocks = count


def put(path, data):
    if "/" in path and path.split("/")[0] not in os.listdir():
        os.mkdir(path.split("/")[0])
    file = open(path, "wb")  # noqa: SIM115
    file.write(data)
    file.close()


def write_log(size):
    put("log", bytes(size))


def fill(leaving):
    """Leaves so many blocks free."""
    put("filler", bytes(512 * (os.statvfs("/")[4] - leaving)))


def paths():
    """The rig drops bytes of a reply as long as a whole uqff, when the host is busy."""
    return sorted(tree())


def tree(folder=""):
    found = {}
    for entry in os.ilistdir(folder or "/"):
        path = folder + "/" + entry[0]
        if entry[0].startswith(".qff-do-not-delete") or entry[0] == "filler":
            continue
        if entry[1] == 0x4000:
            found[path[1:]] = None
            found.update(tree(path))
        else:
            with open(path, "rb") as file:
                found[path[1:]] = file.read()
    return found


def _forget_uqff():
    for module in list(sys.modules):
        if module.startswith("uqff"):
            del sys.modules[module]


def release_and_inputs(name):
    """Of the real uqff."""
    _forget_uqff()
    import uqff

    return getattr(uqff, "RELEASE", None), uqff.load(name).input_names


def in_use(name):
    """What main.py would get: the release of uqff, and the model."""
    _forget_uqff()
    sys.path.append("lib")
    try:
        import uqff

        return uqff.RELEASE, uqff.load(name).data
    except (ImportError, OSError) as error:
        return type(error).__name__
    finally:
        sys.path.pop()
