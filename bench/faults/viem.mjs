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

async function call(i) {
  const Start = now()
  const request = job.Writes
    ? client.sendRawTransaction({ serializedTransaction: job.Writes[i] }).then(() => null)
    : client.getBalance({ address: toHex(i + 1, { size: 20 }) }).then((wei) => toHex(wei))
  const result = await Promise.race([
    request.then((Balance) => ({ OK: true, Balance }), () => ({ OK: false })),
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
