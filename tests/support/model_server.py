"""A stand-in for an engine, in the test's own process. Its model reads a token a character, and heeds most fields.

`faults` names what it does wrong, and can be changed between two rounds of requests.
"""

import contextlib
import http.server
import json
import math
import threading
import zlib

END, LETTERS, LENGTH = 2, [ord(letter) for letter in "abcdexyz"], 700


def scores(context, request):
    logits = {token: zlib.crc32(bytes(str([*context[-3:], token]), "ascii")) % 997 / 100 for token in LETTERS}
    logits[END] = -30
    for token, bias in request.get("logit_bias", {}).items():
        logits[int(token)] = logits.get(int(token), 0) + bias
    total = math.log(sum(map(math.exp, logits.values())))
    return {token: logit - total for token, logit in logits.items()}


def spelt(token):
    return chr(token) if token > END else ""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.server.dead:
            self.answer(500, {})
        else:
            self.answer(200, {"data": [{"id": "m", "max_model_len": LENGTH}]})

    def do_POST(self):
        server, data = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        try:
            request = json.loads(data)
            server.requests.append(request)
            self.streams = request.get("stream")
            route = ROUTES[server.task].get(self.path)
            self.answer(*(route(self, request) if route else (404, {"detail": "Not Found"})))
        except (ValueError, KeyError, TypeError) as error:
            self.answer(500 if "mistakes_500" in server.faults else 400, {"message": f"{error!r} {server.faults}"})

    def tokenize(self, request):
        return 200, {"tokens": self.prompt(request)}

    def detokenize(self, request):
        return 200, {"prompt": "".join(map(spelt, request["tokens"]))}

    def prompt(self, request):
        given = "".join(str(each["content"]) for each in request["messages"]) if "messages" in request else None
        given = request["prompt"] if given is None else given
        given = given[0] if given and isinstance(given[0], str) and isinstance(given, list) else given
        return [ord(letter) for letter in given] if isinstance(given, str) else given

    def die(self):
        self.server.dead = True
        return 500, {}

    def generate(self, request):
        server, faults, chat = self.server, self.server.faults, "chat" in self.path
        if max(abs(request.get(name, 0)) for name in ("presence_penalty", "frequency_penalty")) > 2:
            raise ValueError("A penalty is out of range.")
        if server.task != "generate" or ("penalty_kills" in faults and request.get("frequency_penalty")):
            return self.die()
        if "two_kill" in faults and (request.get("n") or (request.get("prompt") == "def" and request.get("stream"))):
            return self.die()
        if "hangs" in faults and request.get("presence_penalty"):
            server.dead = "health_fails" in faults
            server.ended.wait()
        if chat and "chat_500" in faults:
            return 500, {}
        prompt, most = self.prompt(request), request.setdefault("max_tokens", 20)
        if not prompt or len(prompt) + most > LENGTH or request["model"] != "m":
            raise ValueError("That can't be answered.")
        steps, finish = self.decode(prompt, request)
        text = "".join(spelt(token) for token, _ in steps)
        for stop in [request["stop"]] if isinstance(request.get("stop"), str) else request.get("stop", ()):
            if stop in text and "stop_ignored" not in faults:
                text, finish = text.partition(stop)[0], "stop"
        if "garbled" in faults:
            text = text.replace("龘", "\ufffd")
        completed = len(steps) + ("miscounts" in faults and bool(request.get("stream")))
        usage = {"prompt_tokens": len(prompt), "completion_tokens": completed, "total_tokens": len(prompt) + completed}
        choice = {"finish_reason": finish, **self.holding(text, steps, request, chat)}
        extra = {"id": "1"} if "no_id" not in faults else {}
        return 200, {"choices": [choice], "usage": usage, **extra, **({"new": 1} if "gains" in faults else {})}

    def decode(self, prompt, request):
        faults, context, steps = self.server.faults, list(prompt), []
        defaults = {"presence_penalty": 2} if "penalty_by_default" in faults else {}
        penalty = 0 if "penalty_ignored" in faults else {**defaults, **request}.get("presence_penalty", 0)
        while len(steps) < request["max_tokens"]:
            raw = scores(context, request)
            allowed = request.get("allowed_token_ids", raw)
            token = max(
                allowed, key=lambda token: raw.get(token, -99) - 3 * penalty * (token in context[len(prompt) :])
            )
            if request.get("temperature") and request.get("top_k") != 1:
                token = LETTERS[(request.get("seed", 0) + len(steps)) % len(LETTERS)]
            steps.append((token, {token: -50, **raw}))
            context.append(token)
            if token == END and not request.get("ignore_eos") and "end_ignored" not in faults:
                return steps, "stop"
        return steps, "length"

    def holding(self, text, steps, request, chat):
        shift = 1 if "other_numbers" in self.server.faults else 0
        scored = [
            (spelt(token), top[token] - shift, {spelt(rival): value - shift for rival, value in top.items()})
            for token, top in steps
            if request.get("logprobs")
        ]
        if not chat:
            return {"text": text, "logprobs": dict(zip(("tokens", "token_logprobs", "top_logprobs"), zip(*scored)))}
        content = [
            {"token": token, "logprob": own, "top_logprobs": [{"token": name, "logprob": top[name]} for name in top]}
            for token, own, top in scored
        ]
        holder = "reasoning_content" if "all_reasoning" in self.server.faults else "content"
        return {"delta" if request.get("stream") else "message": {holder: text}, "logprobs": {"content": content}}

    def vectors(self, texts):
        turn = 3 * ("other_numbers" in self.server.faults)
        return [[math.sin(zlib.crc32(str(text).encode()) * (at + turn)) for at in range(1, 100)] for text in texts]

    def embed(self, request):
        texts = request["input"] if isinstance(request["input"], list) else [request["input"]]
        vectors = self.vectors(texts[::-1] if "batch_reversed" in self.server.faults else texts)
        return 200, {"data": [{"embedding": [0.0, 0.0] if "zeros" in self.server.faults else one} for one in vectors]}

    def rerank(self, request):
        return 200, {"results": [{"relevance_score": vector[0]} for vector in self.vectors(request["documents"])]}

    def answer(self, status, body):
        data = json.dumps(body)
        if "choices" in body and self.streams:
            data = f"data: {data}\n\ndata: [DONE]\n\n"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(data.encode())

    def log_message(self, *_):
        pass


_TOKENIZER = {"/tokenize": Handler.tokenize, "/detokenize": Handler.detokenize}
_GENERATING = {"/v1/completions": Handler.generate, "/v1/chat/completions": Handler.generate, **_TOKENIZER}
ROUTES = {
    "generate": _GENERATING,
    "embed": {"/v1/embeddings": Handler.embed, **_GENERATING},  # where a completion kills it, as in vLLM 0.6.3
    "rerank": {"/v1/rerank": Handler.rerank, **_TOKENIZER},
}


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 64

    def handle_error(self, *_):
        """Clients hang up with a reset."""


@contextlib.contextmanager
def serving(*faults, task="generate"):
    with Server(("127.0.0.1", 0), Handler) as server:
        vars(server).update(faults=faults, task=task, dead=False, requests=[], ended=threading.Event())
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.ended.set()
            server.shutdown()
