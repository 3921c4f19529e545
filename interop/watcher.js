// Does with one library what watcher.py does with web3.py: it watches the vault's events and new blocks,
// answers each line "until N" once it has seen the value N and its block, and at "report" prints all that it saw and reads.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { Contract, JsonRpcProvider, Wallet, WebSocketProvider } from "ethers";
import { createWalletClient, http, parseAbi, publicActions, webSocket } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const { RPC, KEY, VAULT } = process.env;
const abi = ["function store(uint256)", "function value() view returns (uint256)", "event Stored(address indexed by, uint256 value)"];
const overSocket = RPC.startsWith("ws");
const events = [];
let head = 0;

const libraries = {
  viem() {
    const account = privateKeyToAccount(KEY);
    const client = createWalletClient({ account, transport: overSocket ? webSocket(RPC) : http(RPC), pollingInterval: 200 }).extend(publicActions);
    const vault = { address: VAULT, abi: parseAbi(abi) };
    const onLogs = (logs) => events.push(...logs.map((log) => [Number(log.args.value), Number(log.blockNumber), log.removed]));
    client.watchContractEvent({ ...vault, eventName: "Stored", onLogs });
    client.watchBlockNumber({ onBlockNumber: (number) => (head = Number(number)) });
    const logs = (toBlock) => client.getLogs({ address: VAULT, fromBlock: 1n, toBlock });
    return {
      value: () => client.readContract({ ...vault, functionName: "value" }),
      block: () => client.getBlock({ blockNumber: BigInt(head), includeTransactions: true }),
      logs: () => logs(BigInt(head)),
      future: () => logs(1_000_000n).catch((error) => error.code),
      pay: async () => (await client.waitForTransactionReceipt({ hash: await client.sendTransaction({ to: account.address, value: 1n }) })).status,
      stale: () => client.sendTransaction({ to: account.address, value: 2n, nonce: 0, gas: 21000n }).catch((error) => error.cause.name),
    };
  },
  async ethers() {
    const options = { pollingInterval: 200, cacheTimeout: -1 };
    const provider = overSocket ? new WebSocketProvider(RPC, undefined, options) : new JsonRpcProvider(RPC, undefined, options);
    const wallet = new Wallet(KEY, provider);
    const vault = new Contract(VAULT, abi, wallet);
    await vault.on("Stored", (_, value, { log }) => events.push([Number(value), log.blockNumber, log.removed]));
    await provider.on("block", (number) => (head = Math.max(head, number)));
    const logs = (toBlock) => provider.getLogs({ address: VAULT, fromBlock: 1, toBlock });
    return {
      // It polls its filter only at a new block, and misses a block that comes during a poll.
      poll: () => overSocket || provider.emit("block", head),
      value: () => vault.value(),
      block: () => provider.getBlock(head, true),
      logs: () => logs(head),
      future: () => logs(1_000_000).catch((error) => error.error.code),
      pay: async () => (await (await wallet.sendTransaction({ to: wallet.address, value: 1n })).wait()).status,
      stale: () => wallet.sendTransaction({ to: wallet.address, value: 2n, nonce: 0, gasLimit: 21000n }).catch((error) => error.code),
    };
  },
};

const library = await libraries[process.argv[2]]();
const print = (value) => console.log(JSON.stringify(value, (_, v) => (typeof v === "bigint" ? v.toString() : v)));
await sleep(3000); // neither says when its watchers are in place
print("ready");
for await (const line of createInterface(process.stdin)) {
  const [command, value] = line.split(" ");
  if (command === "until") {
    while (!events.some(([v, block]) => v === Number(value) && block <= head)) {
      await library.poll?.();
      await sleep(100);
    }
    print("seen");
  } else if (command === "report") {
    print({ events, value: await library.value(), block: await library.block(), logs: await library.logs(), future: await library.future() });
  } else {
    print({ paid: await library.pay(), stale: await library.stale() });
  }
}
process.exit(0);
