// Accepts connections on a shared engine, and prints where.
import { openDevice } from 'verbline/verbs';

const device = await openDevice({ address: process.argv[2] });
const domain = await device.createProtectionDomain();
const sendCq = await device.createCompletionQueue(128);
const { port } = await device.listen({ port: Number(process.argv[3] ?? 0) }, async (request) => {
  const qp = await domain.createQueuePair({ sendCq });
  await qp.modify({ state: 'INIT' });
  await request.accept(qp);
});
console.log(`${device.info.engine} on port ${port}`);
