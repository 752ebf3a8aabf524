// Two devices in one process: one exposes a region, the other writes into it and reads it back.
import { openDevice } from 'verbline/verbs';

async function open() {
  const device = await openDevice();
  const domain = await device.createProtectionDomain();
  const cq = await device.createCompletionQueue(128);
  const qp = await domain.createQueuePair({ sendCq: cq, maxSends: 64, maxReceives: 64 });
  await qp.modify({ state: 'INIT' });
  const { bytes } = await device.allocate(4096);
  const region = await domain.register(bytes, { localWrite: true, remoteRead: true, remoteWrite: true });
  return { device, cq, qp, region };
}

const server = await open();
const listener = await server.device.listen({ port: 7471 }, (request) => {
  // The client needs the region's address and key; private data carries them in the handshake.
  const privateData = Buffer.alloc(12);
  privateData.writeBigUInt64BE(server.region.address, 0);
  privateData.writeUInt32BE(server.region.remoteKey, 8);
  request.accept(server.qp, { privateData }).catch(console.error);
});

const { device, cq, qp, region } = await open();
const { privateData } = await device.connect(qp, { address: listener.address, port: listener.port });
const remote = { address: privateData.readBigUInt64BE(0), remoteKey: privateData.readUInt32BE(8) };

qp.postSend({ opcode: 'write', inline: Buffer.from('hello'), remote, signaled: false });
qp.postSend({ opcode: 'read', segments: [{ region, length: 5 }], remote });
await cq.wait();
if (cq.poll().status !== 'SUCCESS') throw qp.failure;
console.log(`Read back: ${region.bytes.toString('utf8', 0, 5)}`);

await Promise.all([device.close(), server.device.close()]);
