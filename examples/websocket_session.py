"""A KuCoin-style WebSocket client whose connecting, pinging and reconnecting tickgate paces.

It talks to a server of its own on loopback, which ignores the first connection's pings. The client
notices, backs off, and connects again. Needs `pip install websockets`.
"""

import asyncio
import contextlib
import itertools
import json
import time

from websockets.asyncio.client import ClientConnection, connect
from websockets.asyncio.server import ServerConnection, serve
from websockets.exceptions import WebSocketException

import tickgate

STARTED = time.monotonic()


def log(event: str) -> None:
    print(f"{time.monotonic() - STARTED:5.1f} s  {event}", flush=True)


async def converse(session: tickgate.Session, socket: ClientConnection) -> bool:
    """Serves one connection. Returns whether it got a pong, which is where the example ends."""
    while True:
        action, wait = session.poll()
        if action == "ping":
            log("ping")
            await socket.send(json.dumps({"id": "1", "type": "ping"}))
        elif action == "wait":
            with contextlib.suppress(TimeoutError):
                message = json.loads(await asyncio.wait_for(socket.recv(), min(wait, 60)))
                if message.get("message") == "welcome":
                    log("welcome")
                    session.welcome(message["pingInterval"] / 1000)  # Subscribe from here on.
                elif message.get("type") == "pong":
                    log("pong")
                    session.pong()
                    return True
        else:  # "dead" or "renew"
            log(action)
            return False


async def client(url: str) -> None:
    limiter = tickgate.Limiter(tickgate.Policy.venue("kucoin"), shared=False)  # not the real venue
    session = limiter.session("ws.connect.public", key="market data")
    done = False
    while not done:
        action, wait = session.poll()
        if action == "wait":
            await asyncio.sleep(wait)
            continue
        log(action)
        try:
            # The library's own pings are frames, which KuCoin does not ask for.
            async with connect(url, ping_interval=None, proxy=None) as socket:
                done = await converse(session, socket)
        except (OSError, WebSocketException) as error:
            log(f"lost: {error}")
        finally:
            session.disconnected()


async def main() -> None:
    connections = itertools.count()

    async def venue(socket: ServerConnection) -> None:
        answers_pings = next(connections) > 0
        await socket.send(json.dumps({"message": "welcome", "pingInterval": 1000}))
        async for _ in socket:
            if answers_pings:
                await socket.send(json.dumps({"id": "1", "type": "pong"}))

    async with serve(venue, "127.0.0.1", 0) as server:
        _, port = next(iter(server.sockets)).getsockname()
        await client(f"ws://127.0.0.1:{port}")


if __name__ == "__main__":
    asyncio.run(main())
