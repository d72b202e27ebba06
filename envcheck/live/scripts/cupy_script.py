# mypy: ignore-errors
"""CuPy. It has no CPU kernels, and no cuDNN from 14 on."""

GPU_ONLY = True


def load():
    __import__("cupy")


def count_gpus(visible):
    """Ask CUDA's runtime for the number of GPUs. `visible`, the number that the driver shows, is not needed."""
    import cupy

    return cupy.cuda.runtime.getDeviceCount()


def compute(gpu, *inputs):
    """Return the matrix product and the convolution as nested lists, computed on the GPU with this number."""
    import cupy
    import numpy

    with cupy.cuda.Device(gpu):
        a, b, images, filters = [cupy.asarray(numpy.array(values, "float32")) for values in inputs]
        return a.dot(b).get().tolist(), convolve(images, filters).get().tolist()


def convolve(images, filters):
    """Cross-correlate by sums and products of arrays.

    Those are compiled at run time, so this proves NVRTC as the matrix product proves cuBLAS.
    """
    filter_side = filters.shape[2]
    side = images.shape[2] - filter_side + 1
    total = 0
    for row in range(filter_side):
        for column in range(filter_side):
            # The axes of both: image, filter, channel, row, column.
            pixels = images[:, None, :, row : row + side, column : column + side]
            weights = filters[None, :, :, row, column, None, None]
            total = total + (pixels * weights).sum(axis=2)
    return total
