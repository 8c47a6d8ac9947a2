"""Serves a folder on loopback, with answers that may be cached: `serving.py FOLDER PORT`."""

import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Handler(SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=86400")
        super().end_headers()

    def log_message(self, *arguments):
        pass


def server(folder, port=0):
    return ThreadingHTTPServer(("127.0.0.1", port), partial(Handler, directory=folder))


if __name__ == "__main__":
    with server(sys.argv[1], int(sys.argv[2])) as listening:
        print("serving", flush=True)
        listening.serve_forever()
