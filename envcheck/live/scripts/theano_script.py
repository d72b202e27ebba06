# mypy: ignore-errors
"""Theano. Its configuration binds a process to one device, so that device alone is tried."""

import os


def load():
    flags = [os.environ.get("THEANO_FLAGS"), "gpuarray.preallocate=0", "lib.cnmem=0"]  # the last of a name counts
    os.environ["THEANO_FLAGS"] = ",".join(filter(None, flags))
    __import__("theano")


def count_gpus(visible):
    import theano

    return 1 if visible and theano.config.device != "cpu" else 0


def compute(gpu, *inputs):
    """Return the matrix product and the convolution as nested lists, computed on Theano's configured device.

    Raise RuntimeError if `gpu` asks for a GPU and Theano compiled for the CPU.
    """
    import numpy
    import theano
    from theano import tensor
    from theano.tensor.nnet import conv2d

    a = tensor.fmatrix()
    b = tensor.fmatrix()
    images = tensor.ftensor4()
    filters = tensor.ftensor4()
    function = theano.function([a, b, images, filters], [tensor.dot(a, b), conv2d(images, filters, filter_flip=False)])
    operations = [type(node.op).__name__ for node in function.maker.fgraph.toposort()]
    if gpu is not None and not any(name.startswith("Gpu") for name in operations):
        raise RuntimeError("Theano compiled for the CPU, with device=%s" % theano.config.device)
    results = function(*[numpy.array(values, "float32") for values in inputs])
    return [numpy.asarray(result).tolist() for result in results]
