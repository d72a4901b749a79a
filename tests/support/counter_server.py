"""An MCP server that needs no package, for a task's image: `counter_server.py [PORT]`."""

import json
import os
import queue
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
TOOLS = [{"name": name, "inputSchema": NUMBER} for name in ("add", "finish")]
added, events = [], queue.Queue()


def answer(request):
    method, given = request["method"], request.get("params", {})
    reply = {"jsonrpc": "2.0", "id": request.get("id")}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "counter", "version": "1"}}
        reply["result"] = {"protocolVersion": given["protocolVersion"], **about}
    elif method == "tools/list":
        reply["result"] = {"tools": TOOLS}
    elif method == "tools/call":
        if given["name"] == "finish":
            os._exit(given["arguments"]["n"])
        added.append(given["arguments"]["n"])
        text = f"{sum(added)}{os.environ.get('UNIT', '')}"
        reply["result"] = {"content": [{"type": "text", "text": text}]}
    else:
        reply["error"] = {"code": -32601, "message": "No such method"}
    return json.dumps(reply) if "id" in request else ""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        reply = answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.path == "/messages":
            reply = reply and events.put(f"event: message\ndata: {reply}\n\n")
        self.begin(200 if reply else 202, "application/json", reply or "")

    def do_GET(self):
        if self.path != "/sse":
            return self.begin(200 if self.path == "/sum" else 405, "text/plain", str(sum(added)))
        self.begin(200, "text/event-stream", "event: endpoint\ndata: /messages\n\n")
        while True:
            self.wfile.write(events.get().encode())

    def begin(self, status, kind, text):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(text.encode())


if __name__ == "__main__":
    if sys.argv[1:]:
        ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
    print("A line of its log, in the wrong place", flush=True)
    for line in sys.stdin:
        print(answer(json.loads(line)), flush=True)
    Path("sum").write_text(str(sum(added)))
