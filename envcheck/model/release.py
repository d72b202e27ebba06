"""The versions of envcheck and of its report."""

VERSION = "0.1.0"
REPORT_SCHEMA = 1
