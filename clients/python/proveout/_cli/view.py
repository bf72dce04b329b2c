"""`proveout view`: has the viewer serve its pages, or write them to a folder."""

import argparse
import os
import sys
from pathlib import Path

from proveout._cli.output.terminal import print_lines
from proveout._client.connection import Connection
from proveout._project.root import load_project
from proveout_common.text.display import one_line
from proveout_common.text.i18n import _, language, ngettext
from proveout_protos.viewer_pb2 import ServePagesRequest, WritePagesRequest


def view(args: argparse.Namespace) -> int:
    project = load_project(Path.cwd())
    title = one_line(project.root.name)
    with Connection(project, args.results) as connection:
        if args.out:
            _write(connection, Path(os.path.expanduser(args.out)).absolute(), title)
        else:
            _serve(connection, args.port, title)
    return 0


def _write(connection: Connection, folder: Path, title: str) -> None:
    request = WritePagesRequest(folder=os.fsencode(folder), language=language(), title=title)
    count = connection.viewer.WritePages(request).attempts
    done = ngettext(
        "Wrote the pages for {count} attempt. Open {url}",
        "Wrote the pages for {count} attempts. Open {url}",
        count,
    )
    print_lines([done.format(count=f"{count:,}", url=(folder / "index.html").as_uri())])


def _serve(connection: Connection, port: int | None, title: str) -> None:
    call = connection.viewer.ServePages(ServePagesRequest(port=port, language=language(), title=title))
    try:
        for response in call:
            print_lines([_("The viewer is at {url}").format(url=response.url)])
            print(_("It follows runs as they happen. Press Ctrl-C to stop."), file=sys.stderr)
    finally:
        call.cancel()
