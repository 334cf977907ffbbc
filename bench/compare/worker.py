"""A worker process: holds one contender, and answers a line of JSON with a line of JSON until its input ends."""

import importlib
import json
import os
import sys
import time
import traceback
from typing import Any

import workloads
from timing import Contender


class Host:
    def __init__(self) -> None:
        self.contender: Contender | None = None

    def create(self, factory: str, workload: str, quick: bool, options: dict[str, Any]) -> None:
        module, name = factory.split(".")
        make = getattr(importlib.import_module(f"contenders.{module}"), name)
        self.contender = make(workloads.find(workload, quick=quick), **options)

    def settle(self) -> None:
        assert self.contender
        time.sleep(self.contender.settle_seconds)

    def answer(self, method: str, arguments: list[Any]) -> dict[str, Any]:
        try:
            return {"result": getattr(self if hasattr(self, method) else self.contender, method)(*arguments)}
        except Exception as error:
            traceback.print_exc()
            return {"error": f"{type(error).__name__}: {error}"}


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # What a library prints must not pass for a reply.
    host = Host()
    try:
        for line in sys.stdin:
            print(json.dumps(host.answer(*json.loads(line))), file=replies, flush=True)
    finally:
        if host.contender:
            host.contender.close()


if __name__ == "__main__":
    main()
