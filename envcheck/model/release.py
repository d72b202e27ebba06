"""The versions of envcheck and of its formats."""

VERSION = "0.1.0"
REPORT_SCHEMA = 1
MATRIX_FORMAT = 1
