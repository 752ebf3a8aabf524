import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { test } from 'node:test';
import { setTimeout } from 'node:timers/promises';
import { connect } from 'verbline';
import { HOST, pair } from './pair.ts';

const DATA = randomBytes(5 * 2 ** 20 + 3);
const readWrite = { access: 'read-write' };

for (const faults of [undefined, 'drop=0.01,reorder=0.02,duplicate=0.01,seed=4']) {
  test(`a token that went through JSON reads and writes megabytes (faults: ${faults})`, async (t) => {
    const { client, server } = await pair(t, { client: { faults } });
    const memory = Buffer.alloc(DATA.length + 2);
    const token = JSON.parse(JSON.stringify((await server.expose(memory, readWrite)).token));
    await client.write(token, DATA, { offset: 1 });
    assert.ok(memory.equals(Buffer.concat([Buffer.of(0), DATA, Buffer.of(0)])));
    assert.ok((await client.read(token)).equals(memory));
  });
}

test('many small reads and writes at once each reach their own place', async (t) => {
  const { client, server } = await pair(t);
  const { token } = await server.expose(new Uint8Array(500), readWrite);
  const offsets = [...Array(500).keys()];
  await Promise.all(offsets.map((offset) => client.write(token, DATA.subarray(offset, offset + 1), { offset })));
  const into = new Uint8Array(500);
  await Promise.all(offsets.map((offset) => client.read(token, { offset, into: into.subarray(offset, offset + 1) })));
  assert.deepEqual(Buffer.from(into), DATA.subarray(0, 500));
  assert.equal((await client.read(token, { offset: 500 })).length, 0);
  assert.equal((await client.read((await server.expose(Buffer.alloc(0))).token)).length, 0);
});

test('a wrong right, range or token is refused here, and the connection goes on', async (t) => {
  const { client, server } = await pair(t);
  const { token } = await server.expose(Buffer.from('secret'));
  const { token: writeOnly } = await server.expose(Buffer.alloc(4), { access: 'write' });
  await assert.rejects(client.write(token, 'x'), { code: 'CONNECTION_ACCESS_DENIED' });
  await assert.rejects(client.read(writeOnly), { code: 'CONNECTION_ACCESS_DENIED' });
  await assert.rejects(client.read(token, { offset: 3, length: 4 }), { code: 'CONNECTION_OUT_OF_RANGE' });
  await assert.rejects(client.write(writeOnly, 'xxxxx'), { code: 'CONNECTION_OUT_OF_RANGE' });
  await assert.rejects(client.read(token, { offset: -1 }), { code: 'INVALID_ARGUMENT' });
  await assert.rejects(server.read(token), /not made by this connection's peer/);
  await assert.rejects(server.expose(Buffer.alloc(1), { access: 'all' }), { code: 'INVALID_ARGUMENT' });
  for (const wrong of [undefined, null, 'token', {}, { ...token, id: '1-' }, { ...token, length: '6' }]) {
    await assert.rejects(client.read(wrong), /not a token/);
  }
  assert.equal(`${await client.read(token)}`, 'secret');
});

const MISUSES = {
  revoked: (exposure) => exposure.close().then(() => exposure.token),
  'made longer': ({ token }) => ({ ...token, length: 100 }),
};

for (const [name, alter] of Object.entries(MISUSES)) {
  test(`a token that was ${name} touches no byte`, async (t) => {
    const { client, server } = await pair(t);
    const memory = Buffer.alloc(100);
    const token = await alter(await server.expose(memory.subarray(0, 10), readWrite));
    await assert.rejects(client.write(token, Buffer.alloc(token.length, 1)), { code: 'RDMA_REM_ACCESS_ERR' });
    assert.deepEqual(memory, Buffer.alloc(100));
    assert.ok(await server.closed);
  });
}

test("the owner enforces a token's rights, whatever the token says", async (t) => {
  const { client, server } = await pair(t);
  const memory = Buffer.from('kept');
  const { token } = await server.expose(memory);
  await assert.rejects(client.write({ ...token, ...readWrite }, 'lost'), { code: 'RDMA_REM_ACCESS_ERR' });
  assert.equal(`${memory}`, 'kept');
});

test("one connection's key is of no use on another", async (t) => {
  const { listener, client, server } = await pair(t);
  const { token } = await server.expose(Buffer.from('secret'));
  const other = await connect({ host: HOST, port: listener.port });
  const { token: own } = await (await listener.accept()).expose(Buffer.alloc(1));
  const id = token.id.split('-').with(1, own.id.split('-')[1]).join('-');
  await assert.rejects(other.read({ ...token, id }), { code: 'RDMA_REM_ACCESS_ERR' });
  assert.equal(`${await client.read(token)}`, 'secret');
});

test('an aborted read leaves its buffer alone from then on', async (t) => {
  const { client, server } = await pair(t);
  const { token } = await server.expose(DATA);
  const controller = new AbortController();
  const into = Buffer.alloc(DATA.length);
  const reading = client.read(token, { into, signal: controller.signal });
  controller.abort();
  await assert.rejects(reading, { name: 'AbortError' });
  await setTimeout(30);
  assert.ok((await client.read(token)).equals(DATA));
  assert.ok(into.equals(Buffer.alloc(DATA.length)));
});
