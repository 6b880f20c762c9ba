"""The `plumbline` command."""

import argparse
import io
import json
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from plumbline import comparison, comparison_text, files, options, tables
from plumbline.errors import Error, ExitStatus, InputError
from plumbline.files import Source
from plumbline.kinds import FIGURES

IMAGE_FORMATS = ("png", "svg", "pdf")


def _print(pieces: Iterable[str]) -> None:
    sys.stdout.writelines(pieces)
    sys.stdout.flush()


def _read(inputs: Sequence[Path], request: argparse.Namespace) -> Source:
    given = [f"--{name}={value}" for name in options.IMPORT_OPTIONS if (value := getattr(request, name))]
    source = files.read_source(inputs, request.planner, given)
    if runs := getattr(request, "run", []):
        return Source(source.profile.select(*runs), source.has_left_out_rows)
    return source


def _inputs(request: argparse.Namespace) -> list[Path]:
    return request.files or [Path("run.h5")]


def _checked(outputs: Sequence[str | Path], inputs: Sequence[Path]) -> list[Path]:
    for output in outputs:
        files.check_output(Path(output), inputs)
    return [Path(output) for output in outputs]


def _status(source: Source) -> ExitStatus:
    """As that of `planner import`."""
    return ExitStatus.ANSWER_IS_NO if source.has_left_out_rows else ExitStatus.DONE


def _announce(written: Sequence[Path], request: argparse.Namespace) -> None:
    files.note("wrote " + ", ".join(map(str, written)))
    if request.json:
        _print([json.dumps({"files": [str(file) for file in written]}), "\n"])


def _csv(request: argparse.Namespace) -> ExitStatus:
    outputs = _checked(request.output, _inputs(request))
    source = _read(_inputs(request), request)
    frame = getattr(source.profile, request.table)
    if frame.empty:
        files.note(f"warning: the table of {request.table} has no rows")
    for output in outputs:
        as_json = output.suffix.lower() == ".json"
        files.write_file(
            output, tables.json_pieces(frame, request.table) if as_json else tables.csv_pieces(frame)
        )
    if request.json:
        _print(tables.json_pieces(frame, request.table))
    elif not outputs:
        _print(tables.csv_pieces(frame))
    return _status(source)


def _report(request: argparse.Namespace) -> ExitStatus:
    from plumbline import report  # matplotlib takes a second to load, and only two commands need it.

    inputs = _inputs(request)
    outputs = _checked(request.output or [inputs[0].stem + ".html"], inputs)
    for output in outputs:
        if output.suffix.lower()[1:] in (*IMAGE_FORMATS, "csv", "json"):
            raise InputError(
                f"--output {output}: a report is HTML; `plumbline plot` and `csv` write the others"
            )
    source = _read(inputs, request)
    names = [file.name for file in inputs[:3]] + ["others"] * (len(inputs) > 3)
    page = report.html(source.profile, request.title or f"Plumbline report: {', '.join(names)}")
    for output in outputs:
        files.write_file(output, [page])
    _announce(outputs, request)
    return _status(source)


def _plot(request: argparse.Namespace) -> ExitStatus:
    from plumbline import figures

    inputs, outputs = _inputs(request), request.output or ["./"]
    folders = [Path(output) for output in outputs if output.endswith("/") or Path(output).is_dir()]
    images = _checked([output for output in outputs if Path(output) not in folders], inputs)
    names = list(dict.fromkeys(request.figure or FIGURES))
    for image in images:
        if image.suffix.lower()[1:] not in IMAGE_FORMATS:
            raise InputError(f"--output {image} must end in .png, .svg or .pdf, or in / for a folder")
        if image.suffix.lower() != ".pdf" and request.figure and len(names) > 1:
            raise InputError(f"--output {image} holds one figure; for several, give a .pdf or a FOLDER/")
    source = _read(inputs, request)
    charts = {name: chart for name in names if (chart := figures.draw(source.profile, name))}
    for name in request.figure or []:
        if name not in charts:
            raise InputError(
                f"there is nothing for the figure '{name}'; it shows results of `{FIGURES[name]}`"
            )
    if not charts:
        raise InputError("there is nothing to draw; `plumbline csv` shows what was measured")
    first, *others = charts
    for image in images:
        if image.suffix.lower() == ".pdf":
            files.write_file(image, figures.pdf(charts.values()))
            continue
        files.write_file(image, charts[first].image(image.suffix.lower()[1:]))
        if others:
            files.note(f"{image} shows {first}; --figure chooses among the others: {', '.join(others)}")
    for folder in folders:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make {folder}: {error.strerror}; choose another --output") from None
        for name, chart in charts.items():
            images += _checked([folder / f"{inputs[0].stem}-{name}.png"], inputs)
            files.write_file(images[-1], chart.image("png"))
    _announce(images, request)
    return _status(source)


def _compare(request: argparse.Namespace) -> ExitStatus:
    outputs = _checked(request.output, [request.before, request.after])
    before, after = (_read([file], request) for file in (request.before, request.after))
    rows = comparison.compare(before.profile, after.profile, threshold=request.threshold)
    if after.has_left_out_rows:
        # The importer keeps no row that gave wrong data or was cut short.
        rows.loc[rows["outcome"] == "missing", ["outcome", "detail"]] = ["broken", "left out of the log"]
    summary = comparison_text.summary(rows, request.threshold)
    text = comparison_text.text(rows, request.threshold)
    for output in outputs:
        forms = {".json": tables.json_pieces(rows, "results", summary), ".csv": tables.csv_pieces(rows)}
        files.write_file(output, forms.get(output.suffix.lower(), [text]))
    _print(tables.json_pieces(rows, "results", summary) if request.json else [text])
    return ExitStatus.ANSWER_IS_NO if summary["regressions"] else ExitStatus.DONE


COMMANDS: dict[str, Callable[[argparse.Namespace], ExitStatus]] = {
    "csv": _csv,
    "report": _report,
    "plot": _plot,
    "compare": _compare,
}


def main(words: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    try:
        request = options.parse(sys.argv[1:] if words is None else words)
        return COMMANDS[request.command](request)
    except Error as error:
        files.note(f"error: {error}")
        return error.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except MemoryError:
        files.note("error: out of memory; use a larger machine, or a smaller profile")
    except OSError as error:
        # Python would try the unwritten output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        files.note(f"error: {error}")
    except Exception:
        # Python's own status would be 1, which here means a regression.
        traceback.print_exc()
        files.note("error: this is a fault in plumbline; please report it, with the lines above")
    return ExitStatus.COULD_NOT_FINISH
