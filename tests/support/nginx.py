"""Real nginx, serving a folder on loopback."""

import os
import socket
import time
from contextlib import contextmanager, suppress

from tests.support.processes import ProcessTree
from tests.support.tools import TOOLS, need

_TEMPORARY_FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
# As one process, nginx keeps the user who started it, and so can read the test's private folders.
_CONFIG = """
daemon off;
master_process off;
{user}
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    default_type application/octet-stream;
    {temporary_folders}
    server {{
        listen 127.0.0.1:{port};
        location /rocm/ {{ alias "{root}/"; autoindex on; }}
    }}
}}
"""


@contextmanager
def running_nginx(root, work):
    """Yield the address at which `root` is served. The log of requests is `work`/access.log."""
    program = TOOLS / "conda/sbin/nginx"
    need(os.access(program, os.X_OK), "nginx")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folders = " ".join(f"{name}_temp_path {name};" for name in _TEMPORARY_FOLDERS)
    work.mkdir()
    config = work / "nginx.conf"
    # Started by root, nginx looks up its default group `nobody`, which Debian does not have.
    user = "user root root;" if os.geteuid() == 0 else ""
    config.write_text(_CONFIG.format(user=user, port=port, root=root, temporary_folders=folders))
    with ProcessTree([program, "-p", work, "-c", config, "-e", "stderr"]) as server:
        while server.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.02)
        assert server.returncode is None, "nginx did not start"
        yield f"http://127.0.0.1:{port}/rocm"
        server.terminate()
