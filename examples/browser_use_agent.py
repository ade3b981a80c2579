"""Gives a browser-use agent a leased profile. It needs `pip install browser-use` and a key for its model.

profilelease run shop-1 --task order-1042 -- python examples/browser_use_agent.py "Buy coffee at http://127.0.0.1:8000"
"""

import asyncio
import os
import sys

from browser_use import Agent, Browser, ChatBrowserUse


async def main(goal, llm):
    browser = Browser(cdp_url=os.environ["PROFILELEASE_CDP_URL"])
    history = await Agent(task=goal, llm=llm, browser=browser).run()
    # An agent that gives up raises nothing, and exit code 0 would record the task as done.
    return 0 if history.is_successful() else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(sys.argv[1], ChatBrowserUse())))
