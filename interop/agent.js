// Stores the values 1 to COUNT in the vault through the gateway, with a library's
// default retries, and prints the events that its watcher saw and the value that it reads.
import { Contract, JsonRpcProvider, Wallet } from "ethers";
import { createWalletClient, http, parseAbi, publicActions } from "viem";
import { privateKeyToAccount } from "viem/accounts";

const { GATEWAY, KEY, VAULT, COUNT } = process.env;
const abi = ["function store(uint256)", "function value() view returns (uint256)", "event Stored(address indexed by, uint256 value)"];
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const seen = [];

// Neither library says when its filter is in place, so its requests are watched.
const filter = Promise.withResolvers();
async function noting(method, reply) {
  const result = await reply;
  if (method === "eth_newFilter") filter.resolve();
  return result;
}

const libraries = {
  viem() {
    const transport = (settings) => {
      const plain = http(GATEWAY)(settings);
      return { ...plain, request: (call, options) => noting(call.method, plain.request(call, options)) };
    };
    const client = createWalletClient({ account: privateKeyToAccount(KEY), transport, pollingInterval: 100 }).extend(publicActions);
    const vault = { address: VAULT, abi: parseAbi(abi) };
    client.watchContractEvent({ ...vault, eventName: "Stored", onLogs: (logs) => seen.push(...logs.map((log) => log.args.value)) });
    return {
      store: async (value) => client.waitForTransactionReceipt({ hash: await client.writeContract({ ...vault, functionName: "store", args: [value] }) }),
      read: () => client.readContract({ ...vault, functionName: "value" }),
    };
  },
  async ethers() {
    // Its own cache would give a send the nonce of the one before.
    const provider = new JsonRpcProvider(GATEWAY, undefined, { pollingInterval: 100, cacheTimeout: -1 });
    const send = provider.send.bind(provider);
    provider.send = (method, params) => noting(method, send(method, params));
    const vault = new Contract(VAULT, abi, new Wallet(KEY, provider));
    await vault.on("Stored", (_, value) => seen.push(value));
    return { store: async (value) => (await vault.store(value)).wait(), read: () => vault.value() };
  },
};

const agent = await libraries[process.argv[2]]();
await filter.promise;
for (let value = 1n; value <= BigInt(COUNT); value++) await agent.store(value);
for (let i = 0; i < 200 && seen.length < COUNT; i++) await pause(100);
console.log(`events ${seen.join(" ")}; value ${await agent.read()}`);
process.exit(0);
