"""Deliver a report: redact it, print it, and write the files that were asked for."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from msgspec import Struct
from msgspec.structs import replace

from envcheck import reports
from envcheck.check.identity import read_identity
from envcheck.cli.terminal import find_width, print_text, should_use_color
from envcheck.host.outputs import OutputFile
from envcheck.model.report import Report
from envcheck.reports.redaction import redact


class Output(Struct, frozen=True):
    """Where a command's report goes, and in which form."""

    format: str = "text"
    files: Sequence[OutputFile] = ()
    redact: bool = True
    verbose: bool = False
    color: bool | None = None  # None: as the stream and the variables say
    with_snapshots: bool = True  # in JSON; the other formats are drawn from them
    after_job: bool = False  # the report is printed below the output of a job

    def protect_inputs(self, inputs: Iterable[str | None], job: Sequence[str] = ()) -> None:
        """Refuse at once to write over one of these files, or one that the job's command names.

        Any other file that envcheck reads is protected too, but is refused only when the report is written.
        """
        paths = [path for path in inputs if path]
        for file in self.files:
            file.protect_inputs(paths)
            file.protect_job_files(job)

    def deliver_report(self, report: Report, stream: TextIO | None = None, keep_hosts: bool = False) -> int:
        """Print the report, on standard output by default, and write the files. Return the exit status."""
        report = self._redact_if_wanted(report, keep_hosts)
        stream = stream or sys.stdout
        try:
            if stream is not None:  # None where the descriptor was closed
                print_text(self._render_for(stream, report), stream, utf8=self.format != "text")
        finally:
            for file in self.files:
                self._write_file(report, file)
        return report.exit_status

    def save_report(self, report: Report, path: str) -> None:
        """Write the report to one more file, and print nothing."""
        self._write_file(self._redact_if_wanted(report, keep_hosts=False), OutputFile(path))

    def _redact_if_wanted(self, report: Report, keep_hosts: bool) -> Report:
        return redact(report, read_identity(), keep_hosts) if self.redact else report

    def _render_for(self, stream: TextIO, report: Report) -> str:
        """Return the report as text that suits the stream: its width, its encoding and whether it shows colour."""
        color = should_use_color(stream) if self.color is None else self.color
        unicode = (stream.encoding or "").lower().startswith("utf")
        return reports.render(
            self._trim_for_format(report, self.format),
            self.format,
            verbose=self.verbose,
            color=color,
            unicode=unicode,
            width=find_width(stream),
            after_job=self.after_job,
        )

    def _write_file(self, report: Report, file: OutputFile) -> None:
        file_format = reports.choose_format(file.path)
        file.write(reports.render(self._trim_for_format(report, file_format), file_format, verbose=self.verbose))

    def _trim_for_format(self, report: Report, format: str) -> Report:
        return replace(report, snapshots={}) if format == "json" and not self.with_snapshots else report


def make_output_files(paths: Iterable[str]) -> list[OutputFile]:
    """Return the files for a report. One that cannot be written is refused now, and not after a job of three days."""
    files = []
    for path in dict.fromkeys(paths):
        reports.choose_format(path)
        files.append(OutputFile(path))
    return files
