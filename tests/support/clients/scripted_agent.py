"""examples/browser_use_agent.py with a script in place of its model. It runs in browser-use's own environment.

The script opens the URL, and clicks "Pay now" until it sees its orders. It prints each denial that it is told of.
"""

import asyncio
import re
import sys

from browser_use.llm.views import ChatInvokeCompletion

from examples.browser_use_agent import main

MAX_TURNS = 6


class Script:
    model = model_name = name = provider = "script"
    _verified_api_keys = True

    def __init__(self, url):
        self._url, self._turns = url, 0

    async def ainvoke(self, messages, output_format, **_):
        self._turns += 1
        answer = output_format.model_validate({"action": [self._choose(messages[-1].text)]})
        return ChatInvokeCompletion(completion=answer, usage=None)

    def _choose(self, prompt):
        for denial in re.findall(r"It was denied: .*", prompt):
            print(f"The model was told: {denial}", flush=True)
        if self._turns == 1:
            return {"navigate": {"url": self._url}}
        if "Your orders" in prompt or self._turns == MAX_TURNS:
            return {"done": {"text": "That is all.", "success": "Your orders" in prompt}}
        if button := re.search(r"\[(\d+)\]<button[^\n]*\s+Pay now", prompt):
            return {"click": {"index": int(button[1])}}
        return {"wait": {"seconds": 1}}


if __name__ == "__main__":
    sys.exit(asyncio.run(main("Pay.", Script(sys.argv[1]), use_judge=False, use_vision=False)))
