"""Lets the check call an application's methods: one JSON line in, one out. A library takes seconds to import."""

import asyncio
import inspect
import json
import sys


def serve(application: object) -> None:
    with asyncio.Runner() as runner:
        for line in sys.stdin:
            method, *arguments = json.loads(line)
            answer = getattr(application, method)(*arguments)
            if inspect.iscoroutine(answer):
                answer = runner.run(answer)
            print(json.dumps(answer, default=repr), flush=True)
