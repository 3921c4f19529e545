// Runs the job on standard input through viem's fallback transport, with its defaults.
import { json } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'
import { createPublicClient, fallback, http, toHex } from 'viem'

const job = await json(process.stdin)
const client = createPublicClient({ transport: fallback(job.URLs.map((url) => http(url))) })
const nanosPerMilli = 1e6

console.log('started')
const start = performance.now()
const now = () => Math.round((performance.now() - start) * nanosPerMilli)

async function make(i) {
  if (job.Work === 'write') {
    await client.sendRawTransaction({ serializedTransaction: job.Writes[i] })
    return {}
  }
  if (job.Work === 'logs') {
    const logs = await client.getLogs({ fromBlock: BigInt(i), toBlock: BigInt(i + 2) })
    return { LogBlocks: logs.map((log) => Number(log.blockNumber)) }
  }
  const Head = job.Work === 'head' ? Number(await client.getBlockNumber({ cacheTime: 0 })) : 0
  return { Head, Balance: toHex(await client.getBalance({ address: toHex(i + 1, { size: 20 }) })) }
}

async function call(i) {
  const Start = now()
  const result = await Promise.race([
    make(i).then((result) => ({ OK: true, ...result }), () => ({ OK: false })),
    sleep(job.Deadline / nanosPerMilli, { OK: false }),
  ])
  return { Start, End: now(), ...result }
}

const calls = []
for (let i = 0; i < job.Calls; i++) {
  await sleep(Math.max(0, (i * job.Gap - now()) / nanosPerMilli))
  calls.push(call(i))
}
process.stdout.write(JSON.stringify(await Promise.all(calls)), () => process.exit())
