// One end of the ordering test. With no address it listens, and prints where.
import assert from 'node:assert/strict';
import { side } from '../verbs/helpers.ts';

const { count, faults, address } = JSON.parse(process.argv[2]);
const DEPTH = 64;
const { device, domain, cq, qp, region, bytes } = await side(
  { after() {} },
  { device: { faults }, queuePair: { maxSends: DEPTH, maxReceives: DEPTH }, completions: 2 * DEPTH },
);
for (let id = 0; id < DEPTH; id++) qp.postReceive({ id });
const inbox = await domain.register(Buffer.alloc(4 * count), { localWrite: true, remoteWrite: true, address: 0n });
const privateData = Buffer.from(Uint32Array.of(inbox.remoteKey).buffer);
const association = address
  ? await device.connect(qp, { address, port: 1, privateData })
  : await new Promise((resolve) => {
      device
        .listen({ port: 1 }, (request) => resolve(request.accept(qp, { privateData })))
        .then(() => console.log(`at ${device.info.address}`));
    });
const remote = { address: 0n, remoteKey: association.privateData.readUInt32LE(0) };

let [posted, sent, received] = [0, 0, 0];
while (sent < count || received < count) {
  for (; posted < count && posted - sent < DEPTH; posted++) {
    const offset = 4 * (posted % DEPTH);
    bytes.writeUInt32LE(posted, offset);
    qp.postSend({
      opcode: 'write',
      id: posted,
      immediate: posted,
      segments: [{ region, offset, length: 4 }],
      remote,
      remoteOffset: 4 * posted,
    });
  }
  const completion = cq.poll();
  if (completion === undefined) continue;
  if (completion.status !== 'SUCCESS') throw qp.failure ?? new Error(completion.status);
  if (completion.opcode === 'write') {
    assert.equal(completion.id, sent++);
  } else {
    assert.ok(
      completion.id === received &&
        completion.immediate === received &&
        inbox.bytes.readUInt32LE(4 * received) === received,
    );
    qp.postReceive({ id: DEPTH + received++ });
  }
}
console.log(JSON.stringify({ sent, received, ...(await device.counters()) }));
// The peer may still need ACKs; the test ends this process.
