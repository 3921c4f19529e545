"""Does with web3.py what watcher.js does with viem and ethers."""

import asyncio
import os
import sys

from web3 import AsyncHTTPProvider, AsyncWeb3, Web3, WebSocketProvider
from web3.exceptions import Web3RPCError

RPC, KEY, VAULT = (os.environ[name] for name in ("RPC", "KEY", "VAULT"))
events, heads = [], []


def add_event(log):
    events.append([int.from_bytes(log["data"], "big"), log["blockNumber"], log["removed"]])


async def subscribe(w3):
    logs = await w3.eth.subscribe("logs", {"address": VAULT})
    await w3.eth.subscribe("newHeads")
    answer("ready")
    async for message in w3.socket.process_subscriptions():
        if message["subscription"] == logs:
            add_event(message["result"])
        else:
            heads.append(message["result"]["hash"])


async def poll(w3):
    logs, blocks = await w3.eth.filter({"address": VAULT}), await w3.eth.filter("latest")
    answer("ready")
    while True:
        for log in await logs.get_new_entries():
            add_event(log)
        heads.extend(await blocks.get_new_entries())
        await asyncio.sleep(0.2)


def answer(value):
    print(Web3.to_json(value), flush=True)


async def error_of(call):
    try:
        await call
    except Web3RPCError as error:
        return [error.rpc_response["error"]["code"], error.rpc_response["error"]["message"]]


async def send(w3, value):
    account = w3.eth.account.from_key(KEY)
    tx = {"to": account.address, "value": value, "nonce": 0, "gas": 21000, "gasPrice": 10**11, "chainId": await w3.eth.chain_id}
    return await w3.eth.send_raw_transaction(account.sign_transaction(tx).raw_transaction)


async def main():
    over_socket = RPC.startswith("ws")
    w3 = await AsyncWeb3(WebSocketProvider(RPC)) if over_socket else AsyncWeb3(AsyncHTTPProvider(RPC))
    watching = asyncio.create_task(subscribe(w3) if over_socket else poll(w3))
    while line := (await asyncio.to_thread(sys.stdin.readline)).split():
        if line[0] == "until":
            block = await w3.eth.get_block("latest", True)
            while not (any(event[0] == int(line[1]) for event in events) and block["hash"] in heads):
                if watching.done():
                    watching.result()
                await asyncio.sleep(0.02)
            answer("seen")
        elif line[0] == "report":
            answer({
                "events": events,
                "value": await w3.eth.call({"to": VAULT, "data": Web3.keccak(text="value()")[:4]}),
                "block": await w3.eth.get_block("latest", True),
                "logs": await w3.eth.get_logs({"address": VAULT, "fromBlock": 1}),
                "future": await error_of(w3.eth.get_logs({"fromBlock": 1, "toBlock": 1_000_000})),
            })
        else:
            receipt = await w3.eth.wait_for_transaction_receipt(await send(w3, 1))
            answer({"paid": receipt["status"], "stale": await error_of(send(w3, 2))})


asyncio.run(main())
