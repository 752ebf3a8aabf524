// The other end of rdma-core's udaddy and mckey, on `verbline/verbs`. It prints what it received.
// Usage: ROLE LOCAL_ADDRESS [PEER_OR_GROUP]
import { openDevice } from 'verbline/verbs';

const [role, address, remote] = process.argv.slice(2);
const COUNT = 10;
const PORT = 7174;

const device = await openDevice({ address, engine: 'inline' });
const domain = await device.createProtectionDomain();
const cq = await device.createCompletionQueue(64);
const qp = await domain.createQueuePair({ type: 'UD', sendCq: cq });
const region = await domain.register(Buffer.alloc(1024), { localWrite: true });
await qp.modify({ state: 'INIT', queueKey: 0x0123_4567 });
await qp.modify({ state: 'RTR' });
await qp.modify({ state: 'RTS', sendPsn: 0 });
for (let count = 0; count < COUNT; count++) qp.postReceive({ segments: [{ region }] });

async function send(peer, qpNumber) {
  const to = { addressHandle: await domain.createAddressHandle(peer), qpNumber };
  const segments = [{ region, offset: 512, length: 100 }];
  for (let count = 0; count < COUNT; count++)
    qp.postSend({ opcode: 'send', to, segments, immediate: qp.number, signaled: false });
}

/** Both programs put their QP number in the immediate. */
async function receive() {
  let completion;
  for (let count = 0; count < COUNT; count++) {
    await cq.wait();
    completion = cq.poll();
    const { address: from } = await domain.createAddressHandle(region.bytes);
    console.log(from, completion.byteLength, completion.immediate === completion.sourceQpNumber);
  }
  return completion.sourceQpNumber;
}

const ROLES = {
  async client() {
    await send(remote, (await device.lookUp({ address: remote, port: PORT })).qpNumber);
    await receive();
  },
  async server() {
    await device.listenForLookups({ port: PORT }, (request) => request.accept(qp));
    console.error('Ready');
    const qpNumber = await receive();
    await send(region.bytes, qpNumber);
  },
  async member() {
    await qp.attachMulticast(remote);
    console.error('Ready');
    await receive();
  },
  async sender() {
    await send(remote);
  },
};
await ROLES[role]();
await device.close();
