"""Serving a study with waitress.

It holds up to 900 connections, or as many as the hard open-file limit allows. Further visitors wait until
idle ones close.
"""

import contextlib
import itertools
import logging
import select
import socket
import sqlite3
import sys
import threading
from collections.abc import Callable, Iterator
from urllib.parse import urlsplit

import waitress

from studystats.common.errors import InputError
from studystats.common.files import PAGE_SIGNATURE, StrPath, is_file
from studystats.study.database import ResponseDatabase
from studystats.study.directory import lock_directory, require_study_directory
from studystats.study.session import StudySession, generate_token, open_session
from studystats.study.tasks.contact_sheet import CONTACT_SHEET, write_contact_sheet
from studystats.survey.app import MAX_REQUEST_BYTES, create_app
from studystats.survey.invitations import DEFAULT_URL, HOST, PORT

# Browsers hold several connections each. Windows' select() takes at most 512.
MAX_CONNECTIONS = 900 if hasattr(select, "poll") else 500
# For the database, templates, lazy imports and temporary files.
RESERVED_DESCRIPTORS = 64
IDLE_TIMEOUT_SECONDS = 20
CHECKPOINT_SECONDS, CHECKPOINTS_PER_ERASURE_RETRY = 1, 30


def serve_study(
    folder: StrPath, *, host: str = HOST, port: int = PORT, announce: Callable[[str], None] = print
) -> None:
    """Serve a study until interrupted.

    Args:
        folder: The study directory.
        host: The address to listen on.
        port: The port to listen on; 0 takes any free one.
        announce: Called with a text that lists the study's URLs, once the server is listening.
    """
    with lock_directory(require_study_directory(folder)), open_session(folder, write=True) as session:
        preview_key, url_prefix = generate_token(), urlsplit(session.settings.url).path
        app = create_app(session, preview_key)
        session.verify_answers()
        sheet_path = session.study.folder / CONTACT_SHEET
        if is_file(sheet_path) and PAGE_SIGNATURE in sheet_path.read_bytes():
            write_contact_sheet(session.protocol.task)
        # Waitress's messages contain visitors' addresses and links. The app logs its own errors.
        logging.getLogger("waitress").setLevel(logging.CRITICAL + 1)
        with (
            _open_listener(host, port) as listener,
            _maintain_database(session.database),
            contextlib.suppress(KeyboardInterrupt),
        ):
            host_name = f"[{host}]" if ":" in host else host
            local_url = f"http://{host_name}:{listener.getsockname()[1]}{url_prefix}"
            announce(_format_announcement(session, local_url, preview_key))
            connection_limit = _reserve_connections()
            server = waitress.create_server(
                app,
                sockets=[listener],
                url_prefix=url_prefix,
                ident="",
                # A second worker would only compete for the interpreter and the database.
                threads=1,
                # Past this mark the worker would block on a slow client, from which nothing more is read.
                outbuf_high_watermark=2**40,
                asyncore_use_poll=True,
                connection_limit=connection_limit,
                # At the limit, visitors wait for idle connections to close. So the fewer fit, the sooner.
                channel_timeout=max(IDLE_TIMEOUT_SECONDS * connection_limit // MAX_CONNECTIONS, 2),
                cleanup_interval=1,
                max_request_body_size=2 * MAX_REQUEST_BYTES,
                max_request_header_size=32 * 1024,
            )
            with contextlib.closing(server):
                server.run()


def _reserve_connections() -> int:
    """Raise the open-file limit as far as needed and allowed, and return how many connections fit in it."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    required = MAX_CONNECTIONS + RESERVED_DESCRIPTORS
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (required if limit == resource.RLIM_INFINITY else min(limit, required) for limit in limits)
    if soft < hard:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
    return max(hard - RESERVED_DESCRIPTORS, hard // 2)


def _open_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0]
        raise InputError(
            f"Cannot listen on {host}, port {port}: {reason}. Change --port or --host."
        ) from error
    if sys.platform == "linux":
        # A connection that has sent nothing stays in the kernel, and takes no descriptor.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, IDLE_TIMEOUT_SECONDS)
    return listener


@contextlib.contextmanager
def _maintain_database(database: ResponseDatabase) -> Iterator[None]:
    """Finish the checkpoints and erasures of `database` that a crash, a reader or a lost request left."""
    stopped = threading.Event()

    def repeat_until_stopped() -> None:
        for tick in itertools.count(1):
            if stopped.wait(CHECKPOINT_SECONDS):
                return
            if tick % CHECKPOINTS_PER_ERASURE_RETRY == 0:
                database.finish_erasure()
            # `finish_erasure` ends with a checkpoint too, and logs an error that persists.
            with contextlib.suppress(sqlite3.Error):
                database.checkpoint_log()

    database.finish_erasure()
    thread = threading.Thread(target=repeat_until_stopped)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def _format_announcement(session: StudySession, local_url: str, preview_key: str) -> str:
    directory, url = session.study.folder, session.settings.url
    lines = [f"Serving {directory} at {local_url}", f"  Preview:    {local_url}/preview/{preview_key}"]
    lines.append(f"  Progress:   {local_url}/monitor/{session.monitor_key}")
    if not session.study.may_be_shared:
        lines.append("  Previews only: these are real patients, and study.toml has sharing_approved = false.")
    else:
        if panel := session.settings.panel:
            placeholder = "{{%PROLIFIC_PID%}}" if panel.id_parameter == "PROLIFIC_PID" else "ID"
            query = f"{panel.id_parameter}={placeholder}"
            lines.append(f"  Panel link: {url or local_url}/join/{session.open_link_key}?{query}")
        elif session.settings.open_link:
            lines.append(f"  Open link:  {url or local_url}/join/{session.open_link_key}")
        option = "" if url or local_url == DEFAULT_URL else f" --url {local_url}"
        lines.append(f"  Invite:     study-run invite {directory} --count 10{option}")
    return "\n".join([*lines, "Stop with Ctrl-C. Edits to the study take effect at the next start."])
