# mypy: ignore-errors
"""Run one framework's kernels and check them. Arguments: its script, a file for events, and the GPUs.

The GPUs are "cpu", or those to expect, by the numbers that they have for the user's job: "0,2" if 1 is hidden here.
Each event is a line of JSON, written before the step that may crash. The framework keeps both output streams.
"""

import sys

# This folder must not shadow anything that the framework imports.
if sys.path and sys.path[0].rstrip("/\\").endswith("scripts"):
    del sys.path[0]

import functools
import json
import os
import traceback

MATRIX_SIDE = 32
CHANNELS = 8
IMAGE_SIDE = 12
FILTER_SIDE = 3
# The inputs are small whole numbers, exact even in TF32. Only FFT and Winograd convolutions round.
TOLERANCE = 0.25
MAX_DETAIL = 2000
NO_ERROR_DIALOGS = 0x8003  # for SetErrorMode


def make_tensor(shape, seed):
    """Make nested lists of whole numbers from -3 to 3 that look random, and are the same on every Python."""
    if not shape:
        return float(seed % 7 - 3)
    return [make_tensor(shape[1:], (seed * 1103 + index * 7919 + 17) % 65521) for index in range(shape[0])]


def flatten(nested):
    if not isinstance(nested, list):
        return [nested]
    return [number for item in nested for number in flatten(item)]


def compute_product(a, b):
    """Multiply two matrices in plain Python, giving a flat list."""
    columns = list(zip(*b))
    return [sum(x * y for x, y in zip(row, column)) for row in a for column in columns]


def compute_convolution(images, filters):
    """Cross-correlate NCHW images with OIHW filters in plain Python, without padding, giving a flat list."""
    positions = range(IMAGE_SIDE - FILTER_SIDE + 1)
    results = []
    for image in images:
        for weights in filters:
            results += [apply_filter(image, weights, top, left) for top in positions for left in positions]
    return results


def apply_filter(image, weights, top, left):
    """Return the weighted sum of the part of an image that has its corner at this place."""
    total = 0
    for channel in range(CHANNELS):
        for row in range(FILTER_SIDE):
            for column in range(FILTER_SIDE):
                total += image[channel][top + row][left + column] * weights[channel][row][column]
    return total


def describe_difference(name, found, expected):
    """Say how a flat result differs from the right one; "" if it does not."""
    if len(found) != len(expected):
        return "the %s has %d values in place of %d" % (name, len(found), len(expected))
    wrong = [(x, y) for x, y in zip(found, expected) if not abs(x - y) <= TOLERANCE]  # NaN is wrong too
    if not wrong:
        return ""
    example = "%r for %r" % wrong[0]
    return "%d of the %s's %d values are wrong, such as %s" % (len(wrong), name, len(found), example)


def check_results(framework, gpu):
    """Make the framework compute on a GPU, or on the CPU for None. Say what is wrong with its results, if anything."""
    a = make_tensor((MATRIX_SIDE, MATRIX_SIDE), 1)
    b = make_tensor((MATRIX_SIDE, MATRIX_SIDE), 2)
    images = make_tensor((1, CHANNELS, IMAGE_SIDE, IMAGE_SIDE), 3)
    filters = make_tensor((CHANNELS, CHANNELS, FILTER_SIDE, FILTER_SIDE), 4)
    product, convolution = framework["compute"](gpu, a, b, images, filters)
    fault = describe_difference("matrix product", flatten(product), compute_product(a, b))
    return fault or describe_difference("convolution", flatten(convolution), compute_convolution(images, filters))


def list_loaded_libraries():
    """List the paths of the shared libraries that are in this process now."""
    if os.name == "nt":
        return list_windows_modules()
    if not os.path.exists("/proc/self/maps"):
        return []
    with open("/proc/self/maps", "rb") as maps:
        paths = {line.rstrip(b"\n").split(None, 5)[-1] for line in maps if b".so" in line}
    decode = getattr(os, "fsdecode", lambda path: path.decode("utf-8", "replace"))
    return sorted(decode(path) for path in paths)


def list_windows_modules():
    """List the paths of the program and the DLLs that are loaded in this process."""
    import ctypes

    kernel32 = ctypes.WinDLL("kernel32")
    this_process = ctypes.c_void_p(-1)
    handles = (ctypes.c_void_p * 8192)()
    used_bytes = ctypes.c_ulong()
    kernel32.K32EnumProcessModules(this_process, handles, ctypes.sizeof(handles), ctypes.byref(used_bytes))
    name = ctypes.create_unicode_buffer(32768)
    paths = []
    for handle in handles[: used_bytes.value // ctypes.sizeof(ctypes.c_void_p)]:
        if kernel32.GetModuleFileNameW(ctypes.c_void_p(handle), name, len(name)):
            paths.append(name.value)
    return paths


def format_current_exception():
    """Return the type and message of the exception that is being handled, as Unicode text."""
    error = sys.exc_info()[1]
    text = "".join(traceback.format_exception_only(type(error), error))
    return text.decode("utf-8", "replace") if isinstance(text, bytes) else text


class EventLog(object):
    def __init__(self, path):
        self.file = open(path, "a")

    def write(self, **event):
        self.file.write(json.dumps(event) + "\n")
        self.file.flush()

    def run_step(self, step, action, device=""):
        """Call `action` between an event for its start and one for its outcome, and tell whether it went well.

        `action` returns a sentence if its result was wrong.
        """
        self.write(step=step)
        try:
            detail = action() or ""
            outcome = "wrong-result" if detail else "ok"
        except BaseException:  # some frameworks call sys.exit
            traceback.print_exc()
            detail = format_current_exception()
            outcome = "failed"
        libraries = list_loaded_libraries()
        self.write(step=step, outcome=outcome, detail=detail[:MAX_DETAIL], device=device, libraries=libraries)
        return outcome == "ok"


def count_gpus(framework, visible):
    """Ask the framework how many GPUs it finds. An exception is how several of them say that there is no driver."""
    try:
        return framework["count_gpus"](visible)
    except Exception:
        if visible:
            traceback.print_exc()
        return 0


def check_gpus(framework, events, numbers):
    """Compute on each GPU that the framework finds, and return how many they are."""
    visible = len(numbers)
    events.write(step="looking for GPUs")
    count = count_gpus(framework, visible)
    events.write(step="looking for GPUs", gpus=count)
    # A framework that finds none of the visible GPUs gives its reason when it is told to use one.
    outcomes = []
    for gpu in range(count or min(visible, 1)):
        action = functools.partial(check_results, framework, gpu)
        number = numbers[gpu] if gpu < visible else gpu
        outcomes.append(events.run_step("computing on CUDA device %d" % number, action, "cuda:%d" % number))
    if count > 1 and all(outcomes) and "sum_across_devices" in framework:
        events.run_step("summing across %d GPUs" % count, functools.partial(check_sum, framework, events, count))
    return count


def check_sum(framework, events, count):
    """Make the framework add up a row from each GPU. Say what is wrong with the sum on any of them, if anything."""
    rows = make_tensor((count, MATRIX_SIDE * MATRIX_SIDE), 5)
    sums = framework["sum_across_devices"]("gpu", rows)
    if sums is None:
        return ""
    expected = [sum(column) for column in zip(*rows)]
    fault = describe_difference("all-reduce", flatten(sums), expected * count)
    if not fault:
        events.write(step="summing across %d GPUs" % count, summed_gpus=count)
    return fault


def check_framework(framework, events, expected_gpus):
    """Import the framework and compute on its GPUs; or on the CPU, if it finds none or none is wanted."""
    if not events.run_step("importing", framework["load"]):
        return
    if expected_gpus != "cpu":
        open_libraries = framework.get("open_libraries")
        if open_libraries and not events.run_step("opening its libraries", open_libraries):
            return
        if check_gpus(framework, events, [int(number) for number in expected_gpus.split(",") if number]):
            return
    if not framework.get("GPU_ONLY"):
        events.run_step("computing on the CPU", functools.partial(check_results, framework, None), "cpu")


def prepare_for_crash():
    """Turn off core files and error dialogs, and have a crash print where it happened."""
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    except ImportError:
        import ctypes

        ctypes.WinDLL("kernel32").SetErrorMode(NO_ERROR_DIALOGS)  # a dialog box would wait for ever
    if sys.version_info[0] > 2:
        import faulthandler

        faulthandler.enable(all_threads=False)


def load_script(path):
    """Run a framework's script, and return the names that it defines."""
    names = {"__name__": "envcheck_live"}
    with open(path) as source:
        exec(compile(source.read(), path, "exec", 0, True), names)
    return names


def main():
    script, events_path, expected_gpus = sys.argv[1:]
    del sys.argv[1:]  # TensorFlow and Paddle parse it
    prepare_for_crash()
    framework = load_script(script)
    events = EventLog(events_path)
    check_framework(framework, events, expected_gpus)
    events.write(step="done")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # tearing CUDA down is slow, and a crash there would harm no training


if __name__ == "__main__":
    main()
