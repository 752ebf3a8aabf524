import assert from 'node:assert/strict';
import { openDevice } from 'verbline/verbs';

export const EVERYTHING = {
  localWrite: true,
  remoteRead: true,
  remoteWrite: true,
  remoteAtomic: true,
  windowBind: true,
};
export const QUEUE_KEY = 0x1111_1111;

export function pattern(length, salt = 0) {
  return Buffer.from(Uint8Array.from({ length }, (_, index) => (index + salt) % 251));
}

let sharedEngines = [];

/** Puts the devices of all later tests on a few shared engines, in turn: starting one for each would take most of the time. */
export async function useSharedEngines(after) {
  sharedEngines = await Promise.all([1, 2, 3, 4].map(() => openDevice({ engine: 'shared' })));
  after(() => Promise.all(sharedEngines.map((device) => device.close())));
}

async function open(options) {
  if (sharedEngines.length === 0 || options.engine) return openDevice(options);
  if (options.address || options.socketBuffer) return openDevice({ engine: 'shared', ...options });
  sharedEngines.push(sharedEngines.shift());
  const device = await openDevice({ ...options, address: sharedEngines[0].info.address });
  // An engine's counters include the earlier tests' packets.
  const counters = device.counters.bind(device);
  const before = await counters();
  device.counters = async () =>
    Object.fromEntries(Object.entries(await counters()).map(([name, count]) => [name, count - (before[name] ?? 0)]));
  return device;
}

/** A device with one of everything, and a QP in INIT, or in RTS if it is UD. */
export async function side(
  t,
  { device: deviceOptions = {}, queuePair = {}, bytes = 1 << 16, completions = 256, access } = {},
) {
  const device = await open(deviceOptions);
  t.after(() => device.close());
  const domain = await device.createProtectionDomain();
  const cq = await device.createCompletionQueue(completions);
  const qp = await domain.createQueuePair({ sendCq: cq, maxSegments: 4, ...queuePair });
  if (qp.type === 'UD') await bringUpDatagrams(qp);
  else
    await qp.modify({ state: 'INIT', access: access ?? { remoteRead: true, remoteWrite: true, remoteAtomic: true } });
  const region = await domain.register((await device.allocate(bytes)).bytes, EVERYTHING);
  const events = [];
  device.onEvent((event) => events.push(event.type));
  const next = async () => {
    for (;;) {
      const completion = cq.poll();
      // A shared engine's events come by its socket, ahead of the answer to any later command.
      if (completion) return device.counters().then(() => completion);
      await cq.wait({ signal: AbortSignal.timeout(20_000) });
    }
  };
  const take = async (count) => {
    const taken = [];
    while (taken.length < count) taken.push(await next());
    return taken;
  };
  /** The next completions, as "id status". */
  const outcomes = async (count) => (await take(count)).map(({ id, status }) => `${id} ${status}`);
  const segment = (offset, length) => [{ region, offset, length }];
  return { device, domain, cq, qp, region, bytes: region.bytes, events, next, take, outcomes, segment };
}

export async function bringUpDatagrams(qp) {
  await qp.modify({ state: 'INIT', queueKey: QUEUE_KEY });
  await qp.modify({ state: 'RTR' });
  await qp.modify({ state: 'RTS', sendPsn: 0 });
}

export async function bringUp(qp, peerAddress, peerQpNumber, settings = {}) {
  const {
    pathMtu = 1024,
    psn = 0,
    minRnrTimer = 1,
    depth = 4,
    timeout = 17,
    retryCount = 7,
    rnrRetryCount = 7,
  } = settings;
  if (qp.type === 'UC') {
    await qp.modify({ state: 'RTR', peerAddress, peerQpNumber, pathMtu, receivePsn: psn });
    return qp.modify({ state: 'RTS', sendPsn: psn });
  }
  await qp.modify({
    state: 'RTR',
    peerAddress,
    peerQpNumber,
    pathMtu,
    receivePsn: psn,
    responderResources: depth,
    minRnrTimer,
  });
  await qp.modify({ state: 'RTS', sendPsn: psn, timeout, retryCount, rnrRetryCount, initiatorDepth: depth });
}

/** Two devices whose QPs are joined by hand. `a` and `b` hold the options of one side. */
export async function pair(t, { a: optionsA, b: optionsB, settings, ...both } = {}) {
  const a = await side(t, { ...both, ...optionsA });
  const b = await side(t, { ...both, ...optionsB });
  await bringUp(a.qp, b.device.info.address, b.qp.number, settings);
  await bringUp(b.qp, a.device.info.address, a.qp.number, settings);
  return { a, b };
}

export function refuses(action, code, message) {
  return assert.rejects(async () => action(), { code, message });
}

export async function eventually(condition) {
  for (let waited = 0; !(await condition()); waited += 5) {
    assert.ok(waited < 20_000, `never came true: ${condition}`);
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
}
