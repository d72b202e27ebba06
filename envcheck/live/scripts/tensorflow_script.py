# mypy: ignore-errors
"""TensorFlow, from 1.3. Graphs and sessions are the one API that every release has."""

import os


def load():
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"  # its reason for ignoring a GPU is only logged
    __import__("tensorflow")


def open_libraries():
    """Make TensorFlow open NVIDIA's libraries, with or without a GPU, by calling its own stub for each."""
    import ctypes

    import tensorflow

    path = os.path.join(tensorflow.sysconfig.get_lib(), "libtensorflow_framework.so.2")
    stubs = ctypes.CDLL(path) if os.path.exists(path) else None
    for name in ("cudnn", "cublas", "cufft", "cusolver", "cusparse"):
        if hasattr(stubs, name + "GetProperty"):
            getattr(stubs, name + "GetProperty")(0, ctypes.byref(ctypes.c_int()))


def import_v1():
    """Import the API of TensorFlow 1, which later releases keep under `compat.v1`."""
    import tensorflow

    return getattr(getattr(tensorflow, "compat", None), "v1", tensorflow)


def open_session(graph):
    """Open a session that takes memory only as needed, and never moves work to the CPU."""
    tf = import_v1()
    config = tf.ConfigProto(allow_soft_placement=False)
    config.gpu_options.allow_growth = True
    return tf.Session(graph=graph, config=config)


def count_gpus(visible):
    with open_session(import_v1().Graph()) as session:
        return sum(device.device_type == "GPU" for device in session.list_devices())


def compute(gpu, *inputs):
    """Return the matrix product and the convolution as nested lists, computed on a GPU, or on the CPU for None."""
    import numpy

    tf = import_v1()
    a, b, images, filters = [numpy.array(values, "float32") for values in inputs]
    arrays = a, b, images.transpose(0, 2, 3, 1), filters.transpose(2, 3, 1, 0)  # its CPU kernel takes only NHWC
    graph = tf.Graph()
    with graph.as_default(), tf.device("/cpu:0" if gpu is None else "/gpu:%d" % gpu):
        # Constants would be folded on the CPU.
        fed = [tf.placeholder(tf.float32, array.shape) for array in arrays]
        outputs = [tf.matmul(fed[0], fed[1]), tf.nn.conv2d(fed[2], fed[3], [1, 1, 1, 1], "VALID")]
    with open_session(graph) as session:
        product, convolution = session.run(outputs, dict(zip(fed, arrays)))
    return product.tolist(), convolution.transpose(0, 3, 1, 2).tolist()


def sum_across_devices(kind, rows):
    """Use MirroredStrategy, as training does. Its default is NCCL, which the builds for Windows lack."""
    import tensorflow

    strategies = getattr(tensorflow, "distribute", None)
    if os.name == "nt" or not hasattr(getattr(strategies, "MirroredStrategy", None), "run"):
        return None
    strategy = strategies.MirroredStrategy(["/%s:%d" % (kind, number) for number in range(len(rows))])

    @tensorflow.function(autograph=False)
    def all_reduce():
        def add_own_row():
            replica = strategies.get_replica_context()
            row = tensorflow.gather(tensorflow.constant(rows), replica.replica_id_in_sync_group)
            return replica.all_reduce(strategies.ReduceOp.SUM, row)

        return strategy.run(add_own_row)

    return [result.numpy().tolist() for result in strategy.experimental_local_results(all_reduce())]
