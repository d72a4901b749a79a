"""Outside agents for tests: a few lines of Python around `chat`."""

PRELUDE = """
import http.client, json, os, sys

def post(path="/chat/completions", key=os.environ["OPENAI_API_KEY"], timeout=60, **body):
    address = os.environ["OPENAI_BASE_URL"].split("/")[2]
    server = http.client.HTTPConnection(address, timeout=timeout)
    method, headers = "POST" if body else "GET", {"Authorization": "Bearer " + key}
    server.request(method, "/v1" + path, json.dumps(body).encode() if body else None, headers)
    answer = server.getresponse()
    return answer.status, answer.read().decode()

def chat(*messages, **fields):
    status, text = post(model="gpt-anything", messages=messages, **fields)
    assert status == 200, text
    return json.loads(text)["choices"][0]["message"]

def said(role, content):
    return {"role": role, "content": content}

task, prompt = said("user", sys.stdin.read()), said("system", os.environ["MASSLOOP_PROMPT"])
"""
ONE_CALL = 'print(chat(prompt, task)["content"])'
