// Runs the job on standard input through viem, with its defaults. job.go describes the kinds of work.
import { json } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { createPublicClient, createWalletClient, fallback, http, nonceManager, parseAbi, toHex, webSocket } from 'viem'
import { privateKeyToAccount } from 'viem/accounts'

const job = await json(process.stdin)
const millis = (nanos) => nanos / 1e6
const now = () => performance.timeOrigin + performance.now()
const transport = job.URLs[0].startsWith('wss') ? webSocket(job.URLs[0]) : fallback(job.URLs.map((url) => http(url)))
const client = createPublicClient({ transport })
const account = privateKeyToAccount(job.Keys[0], { nonceManager })
const wallet = createWalletClient({ account, transport, chain: { id: 1337 } })
let fees // a burst reads them once, which saves viem most of its calls

async function pay(i) {
  const shared = job.Gap === 0 && i < job.Calls ? await (fees ??= client.estimateFeesPerGas()) : {}
  await wallet.sendTransaction({ to: toHex(i + 2 ** 32, { size: 20 }), value: 1n, gas: job.Gas ? BigInt(job.Gas) : undefined, ...shared })
  return 0
}

async function one(work, i) {
  switch (work) {
    case 'send':
      return client.sendRawTransaction({ serializedTransaction: job.Writes[i] }).then(() => 0)
    case 'pay':
      return pay(i)
    case 'repeat':
      if (i % 2 === 0) return client.getBlock({ blockHash: job.Block }).then(() => 0)
      return client.request({ method: 'eth_getBalance', params: [job.Counter, { blockHash: job.Block }] })
    case 'watch':
      return client.getBalance({ address: job.Counter })
    default:
      return client.getBalance({ address: toHex(i + 2 ** 32, { size: 20 }) })
  }
}

async function timed(promise, Start = now()) {
  const result = await Promise.race([
    promise.then((value) => ({ OK: true, Value: Number(value) }), () => ({ OK: false })),
    sleep(millis(job.Deadline), { OK: false }),
  ])
  return { Start, End: now(), ...result }
}

async function loop(count, gap, make) {
  const start = now()
  const calls = []
  for (let i = 0; i < count; i++) {
    if (gap > 0) await sleep(Math.max(0, start + millis(i * gap) - now()))
    const began = now()
    calls.push(timed(make(i), began))
  }
  return Promise.all(calls)
}

// The chain has no Multicall3, so viem brings its own. The batches are as large as a creation's code and result may be.
async function readAll() {
  const start = now()
  const abi = parseAbi(['function debt(uint256) view returns (uint256)'])
  const contracts = Array.from({ length: job.Calls }, (_, i) => ({ address: job.Contract, abi, functionName: 'debt', args: [BigInt(i)] }))
  const blockNumber = await client.getBlockNumber({ cacheTime: 0 })
  const all = client.multicall({ contracts, blockNumber, deployless: true, allowFailure: false, batchSize: 36 * 150 })
  return Promise.all(contracts.map((_, i) => timed(all.then((results) => results[i]), start)))
}

async function follow() {
  const calls = []
  const onLogs = (logs) => logs.forEach((log) => calls.push({ End: now(), OK: true, Value: Number(log.blockNumber) }))
  // viem shares one watcher among identical filters, so each names an address of its own as well.
  for (let i = 0; i < job.Calls; i++) {
    client.watchEvent({ address: [job.Contract, toHex(i + 1, { size: 20 })], onLogs, pollingInterval: 250 })
  }
  await sleep(3000)
  console.log('started')
  await sleep(millis(job.Deadline))
  return calls
}

await loop(job.Warm, job.WarmGap, (i) => one(['send', 'pay'].includes(job.Work) ? job.Work : 'balance', job.Calls + i))
await sleep(millis(job.WarmGap))
if (job.Work !== 'subscribe') console.log('started')
const run = { subscribe: follow, contract: readAll }[job.Work] ?? (() => loop(job.Calls, job.Gap, (i) => one(job.Work, i)))
process.stdout.write(JSON.stringify(await run()), () => process.exit())
