"""A loopback server that takes and refuses messages as Feishu, DingTalk, WeCom and Slack are documented to."""

import base64
import hashlib
import hmac
import json
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "3f1c0a9e77b24d56a0c8e5d41b9f6a27"
SECRET = "SEC9d2b7c41e6f05a38b1d7"
PATHS = {
    "feishu": "/open-apis/bot/v2/hook/{}",
    "dingtalk": "/robot/send?access_token={}",
    "wecom": "/cgi-bin/webhook/send?key={}",
    "slack": "/services/T0001/B0001/{}",
    "webhook": "/hook/{}",
}


def _signed(key, text):
    return base64.b64encode(hmac.new(key.encode(), text.encode(), hashlib.sha256).digest()).decode()


class Chat(ThreadingHTTPServer):
    """Owns the messages that each service has taken."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.secret = None  # the bots of Feishu and DingTalk then want a signature
        self.replies = []  # each a status and a body, given before any service is asked
        self.closing = threading.Event()
        self.texts, self.bodies, self.paths = defaultdict(list), [], []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def address(self, service, token=TOKEN, secret=None):
        return f"http://{f'{secret}@' if secret else ''}{self.host}{PATHS[service].format(token)}"

    def feishu(self, body, query, known, size):
        if not known:
            return 200, {"code": 19001, "msg": "param invalid: incoming webhook access token invalid"}
        if size > 20_000 or body.get("msg_type") != "text":
            return 200, {"code": 9499, "msg": "Bad Request"}
        at = body.get("timestamp", "0")
        if self.secret and (abs(int(at) - time.time()) > 3600 or body["sign"] != _signed(f"{at}\n{self.secret}", "")):
            return 200, {"code": 19021, "msg": "sign match fail or timestamp is not within one hour from current time"}
        self.texts["feishu"].append(body["content"]["text"])
        return 200, {"code": 0, "data": {}, "msg": "success"}

    def dingtalk(self, body, query, known, size):
        if not known:
            return 200, {"errcode": 300005, "errmsg": "token is not exist"}
        at = query.get("timestamp", "0")
        signature = self.secret and _signed(self.secret, f"{at}\n{self.secret}")
        if self.secret and (abs(int(at) / 1000 - time.time()) > 3600 or query["sign"] != signature):
            return 200, {"errcode": 310000, "errmsg": "机器人发送签名不匹配"}
        if size > 20_000:
            return 200, {"errcode": 460101, "errmsg": "message too long, exceed 20000 bytes"}
        self.texts["dingtalk"].append(body["text"]["content"])
        return 200, {"errcode": 0, "errmsg": "ok"}

    def wecom(self, body, query, known, size):
        if not known:
            return 200, {"errcode": 93000, "errmsg": "invalid webhook url"}
        if len(body["text"]["content"].encode()) > 2048:
            return 200, {"errcode": 40058, "errmsg": "text.content exceed max length 2048"}
        self.texts["wecom"].append(body["text"]["content"])
        return 200, {"errcode": 0, "errmsg": "ok"}

    def slack(self, body, query, known, size):
        if not known:
            return 403, "invalid_token"
        self.texts["slack"].append(body.get("text") or "{title}\n{text}".format(**body["attachments"][0]))
        return 200, "ok"

    def webhook(self, body, query, known, size):
        if not known:
            return 404, f"Cannot POST {self.paths[-1]}"
        self.texts["webhook"].append(body.get("text") or "{title}\n{message}".format(**body))
        return 204, ""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        chat, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/silent":
            chat.closing.wait()
            return
        chat.paths.append(self.path)
        chat.bodies.append(body := json.loads(data))
        if chat.replies:
            status, reply = chat.replies.pop(0)
        else:
            [service] = [name for name, path in PATHS.items() if self.path.startswith(path.format(""))]
            query = dict(parse_qsl(urlsplit(self.path).query))
            status, reply = getattr(chat, service)(body, query, TOKEN in self.path, len(data))
        self._reply(status, reply if isinstance(reply, str) else json.dumps(reply))

    def do_GET(self):
        self._reply(200, "ok")

    def _reply(self, status, text):
        self.send_response(status)
        self.send_header("Location", "/moved")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
