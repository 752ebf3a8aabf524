import assert from 'node:assert/strict';
import { test } from 'node:test';
import { bringUp, EVERYTHING, eventually, pair, pattern, refuses } from './helpers.ts';

const WRONG_TARGETS = {
  'a wrong key': [/unknown/, async (b) => ({ address: b.region.address, remoteKey: (b.region.remoteKey ^ 1) >>> 0 })],
  'a closed region': [/revoked/, async (b) => b.region.close().then(() => b.region)],
  'a range before the start': [
    /outside/,
    async (b) => ({ address: b.region.address - 1n, remoteKey: b.region.remoteKey }),
  ],
  'a range past the end': [/outside/, (b) => b.domain.register(b.bytes.subarray(0, 4999), EVERYTHING)],
  'an address 2^32 further on': [
    /outside/,
    async (b) => ({ address: b.region.address + 2n ** 32n, remoteKey: b.region.remoteKey }),
  ],
  'a missing right': [/does not give remote/, (b) => b.domain.register(b.bytes, { localWrite: true })],
  'another domain': [
    /another protection domain/,
    async (b) => (await b.device.createProtectionDomain()).register(b.bytes, EVERYTHING),
  ],
};

for (const opcode of ['write', 'read']) {
  for (const [name, [reason, target]] of Object.entries(WRONG_TARGETS)) {
    test(`a ${opcode} with ${name} is a remote access error, and touches no byte`, async (t) => {
      const { a, b } = await pair(t);
      a.bytes.fill(1);
      b.qp.postReceive({ id: 7 });
      a.qp.postSend({ opcode, id: 1, signaled: false, segments: a.segment(0, 5000), remote: await target(b) });
      a.qp.postSend({ opcode: 'send', id: 2, signaled: false });
      assert.deepEqual(await a.outcomes(2), ['1 REM_ACCESS_ERR', '2 WR_FLUSH_ERR']);
      assert.deepEqual(await b.outcomes(1), ['7 WR_FLUSH_ERR']);
      assert.ok(a.bytes.every((byte) => byte === 1) && b.bytes.every((byte) => byte === 0));
      assert.equal(a.qp.failure.code, 'RDMA_REM_ACCESS_ERR');
      assert.match(b.qp.failure.message, reason);
      assert.deepEqual([a.qp.state, b.qp.state, b.events], ['ERR', 'ERR', ['QP_ACCESS_ERR']]);
    });
  }

  test(`a ${opcode} that the QP does not allow is an invalid request`, async (t) => {
    const { a, b } = await pair(t, { access: {} });
    a.qp.postSend({ opcode, remote: b.region });
    assert.deepEqual(await a.outcomes(1), ['0 REM_INV_REQ_ERR']);
    assert.match(b.qp.failure.message, new RegExp(`does not allow remote ${opcode}s`));
  });
}

test('a local fault is reported in its turn, after the requests before it', async (t) => {
  const { a, b } = await pair(t);
  const readOnly = await a.domain.register(Buffer.alloc(8));
  a.qp.postSend({ opcode: 'write', id: 1, segments: a.segment(0, 50_000), remote: b.region });
  a.qp.postSend({ opcode: 'read', id: 2, segments: [{ region: readOnly }], remote: b.region });
  a.qp.postSend({ opcode: 'write', id: 3, remote: b.region });
  assert.deepEqual(await a.outcomes(3), ['1 SUCCESS', '2 LOC_PROT_ERR', '3 WR_FLUSH_ERR']);
  assert.match(a.qp.failure.message, /does not give local write access/);
  assert.equal(b.qp.state, 'RTS');
});

test('a receive that is too small, or not writable, fails both sides', async (t) => {
  const small = await pair(t);
  small.b.qp.postReceive({ id: 1, segments: small.b.segment(0, 99) });
  small.a.qp.postSend({ opcode: 'send', segments: small.a.segment(0, 100) });
  assert.deepEqual([await small.a.outcomes(1), await small.b.outcomes(1)], [['0 REM_INV_REQ_ERR'], ['1 LOC_LEN_ERR']]);
  assert.match(small.b.qp.failure.message, /message of 100 bytes, but its next receive holds 99/);

  const { a, b } = await pair(t);
  b.qp.postReceive({ id: 1, segments: [{ region: await b.domain.register(Buffer.alloc(8)) }] });
  a.qp.postSend({ opcode: 'send', inline: Buffer.alloc(8) });
  assert.deepEqual([await a.outcomes(1), await b.outcomes(1)], [['0 REM_OP_ERR'], ['1 LOC_PROT_ERR']]);
});

test('a buffer that was detached fails its request, not the process', async (t) => {
  const { a, b } = await pair(t, { b: { device: { engine: 'inline' } } });
  const memory = new Uint8Array(9000);
  const remote = await b.domain.register(memory, EVERYTHING);
  structuredClone(memory.buffer, { transfer: [memory.buffer] });
  a.qp.postSend({ opcode: 'read', segments: a.segment(0, 9000), remote });
  assert.deepEqual(await a.outcomes(1), ['0 REM_ACCESS_ERR']);
  assert.match(b.qp.failure.message, /detached/);
  await refuses(
    () => b.domain.register(new Uint8Array(new ArrayBuffer(8, { maxByteLength: 16 }))),
    'INVALID_ARGUMENT',
    /resizable/,
  );
});

test('a closed allocation stays safe to touch', async (t) => {
  const { a } = await pair(t);
  const allocation = await a.device.allocate(8192);
  await allocation.close();
  assert.equal(allocation.bytes.fill(3)[8191], 3);
});

async function windowed(t, access = { remoteWrite: true }) {
  const { a, b } = await pair(t);
  const region = await b.domain.register(b.bytes, { localWrite: true, windowBind: true });
  const window = await b.domain.createWindow();
  const bind = async () => {
    b.qp.postSend({ opcode: 'bind', window, region, offset: 100, length: 2000, ...access });
    assert.deepEqual(await b.outcomes(1), ['0 SUCCESS']);
    return { address: region.address + 100n, remoteKey: window.remoteKey };
  };
  const write = (remote, length = 2000) => {
    a.qp.postSend({ opcode: 'write', segments: a.segment(0, length), remote });
    return a.next().then(({ status }) => status);
  };
  pattern(2001, 1).copy(a.bytes);
  return { a, b, region, window, bind, write, remote: await bind() };
}

test('a window grants its range and its rights, no more', async (t) => {
  const { b, region, remote, write } = await windowed(t);
  assert.equal(await write(remote), 'SUCCESS');
  assert.deepEqual(b.bytes.subarray(99, 2101), Buffer.concat([Buffer.of(0), pattern(2000, 1), Buffer.of(0)]));
  await refuses(() => region.close(), 'RDMA_BUSY', /bound windows/);
  assert.equal(await write(remote, 2001), 'REM_ACCESS_ERR');

  const readOnly = await windowed(t, { remoteRead: true });
  assert.equal(await readOnly.write(readOnly.remote), 'REM_ACCESS_ERR');
});

test('after a local invalidation a window binds again, under a new key', async (t) => {
  const { b, remote, bind, write } = await windowed(t);
  b.qp.postSend({ opcode: 'invalidate', key: remote.remoteKey, signaled: false });
  assert.equal(await write(await bind()), 'SUCCESS');
  assert.equal(await write(remote), 'REM_ACCESS_ERR');
});

test('a send invalidates a window, and the receive says which', async (t) => {
  const { a, b, region, remote, write } = await windowed(t);
  b.qp.postReceive({ segments: b.segment(5000, 3000) });
  a.qp.postSend({ opcode: 'send', segments: a.segment(0, 2001), invalidateKey: remote.remoteKey });
  assert.equal((await b.next()).invalidatedKey, remote.remoteKey);
  await a.next();
  await region.close();
  assert.equal(await write(remote), 'REM_ACCESS_ERR');
});

test('a region cannot be invalidated, nor a bound window bound', async (t) => {
  const first = await windowed(t);
  first.b.qp.postReceive({});
  first.a.qp.postSend({ opcode: 'send', invalidateKey: first.b.region.remoteKey });
  assert.deepEqual(
    [await first.a.outcomes(1), await first.b.outcomes(1)],
    [['0 REM_ACCESS_ERR'], ['0 LOC_ACCESS_ERR']],
  );

  const { b, window, region } = await windowed(t);
  b.qp.postSend({ opcode: 'bind', window, region, remoteRead: true });
  assert.deepEqual(await b.outcomes(1), ['0 MW_BIND_ERR']);
  assert.match(b.qp.failure.message, /still bound/);
});

test('a window works only through the QP that bound it, and is freed with that QP', async (t) => {
  const { a, b, region, remote } = await windowed(t);
  const [near, far] = await Promise.all([a, b].map(({ domain, cq }) => domain.createQueuePair({ sendCq: cq })));
  for (const qp of [near, far]) await qp.modify({ state: 'INIT', access: { remoteWrite: true } });
  await bringUp(near, b.device.info.address, far.number);
  await bringUp(far, a.device.info.address, near.number);
  near.postSend({ opcode: 'write', inline: Buffer.of(1), remote });
  assert.deepEqual(await a.outcomes(1), ['0 REM_ACCESS_ERR']);
  await eventually(() => far.failure);
  assert.match(far.failure.message, /another QP/);
  await b.qp.close();
  await region.close();
});
