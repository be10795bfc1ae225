"""A worker whose tasks do what their arguments say."""

import itertools
import json
import os
import queue
import sys
import threading
import time

ids, answers, lock = itertools.count(), {}, threading.Lock()


def send(**message):
    with lock:
        print(json.dumps(message), flush=True)


def serve(task):
    args, results = task["payload"], []
    for kind, payload in args.get("do", []):
        id = next(ids)
        answers[id] = queue.Queue()
        send(type=kind, message_id=id, task_id=task["message_id"], payload=payload)
        answer = answers[id].get()
        results.append([answer["type"], answer["payload"]])
    if "progress" in args:
        send(type="TASK_PROGRESS", correlation_id=task["message_id"], payload=args["progress"])
    if "raw" in args:
        with lock:
            while True:
                os.write(1, args["raw"].encode() * 4096)
    if args.get("freeze"):
        lock.acquire()
    if "die_once" in args and not os.path.exists(args["die_once"]):
        open(args["die_once"], "w").close()
        os._exit(3)
    time.sleep(args.get("sleep", 0))
    if "error" in args:
        send(type="ERROR", correlation_id=task["message_id"], payload=args["error"])
    else:
        result = os.urandom(args["bytes"] // 2).hex() if "bytes" in args else results or os.getpid()
        send(type="TASK_RESULT", correlation_id=task["message_id"], payload=result)


send(type="AGENT_READY", payload={"protocol": "stable-context/1"})
for line in sys.stdin:
    message = json.loads(line)
    if message["type"] == "TASK_REQUEST":
        threading.Thread(target=serve, args=[message], daemon=True).start()
    elif message["type"] == "PING":
        threading.Thread(target=send, kwargs={"type": "PONG"}, daemon=True).start()
    elif message["type"] == "TERMINATE":
        break
    elif message.get("correlation_id") in answers:
        answers[message["correlation_id"]].put(message)
os._exit(0)
