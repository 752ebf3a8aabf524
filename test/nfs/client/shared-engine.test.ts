import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { unusedAddress } from '../../cli/servers.ts';
import { startEngineHost } from '../../helpers/engine-host.ts';
import { startServer } from './fixture.ts';

const options = { timeout: 60_000 };

test('a server outlives the program whose engine it joined, in the middle of a write', options, async (t) => {
  const address = unusedAddress();
  const host = await startEngineHost(t, address);
  const server = await startServer(t, [], address);
  await using client = await server.connect('roce', '', { timeoutMs: 20_000 });
  const data = randomBytes(12_000_000);
  const source = join(server.folder, 'source');
  writeFileSync(source, data);
  let stopped: Promise<unknown> | undefined;
  await client.upload(source, 'copy', { onProgress: () => (stopped ??= host.stop()) });
  await stopped;
  assert.ok(data.equals(readFileSync(join(server.folder, 'copy'))));
  assert.ok(data.equals(await client.readFile('copy')));
  assert.equal((await server.stop()).status, 0);
});

test('a client whose engine has ended says so at once', options, async (t) => {
  const address = unusedAddress();
  const [host, server] = await Promise.all([startEngineHost(t, address), startServer(t)]);
  await using client = await server.connect('roce', '', { address });
  await client.writeFile('file', randomBytes(2 ** 20));
  process.kill(host.pid, 'SIGSTOP');
  const reading = client.readFile('file');
  process.kill(host.pid, 'SIGKILL');
  await assert.rejects(reading, { code: 'RDMA_DEVICE_FATAL' });
  await assert.rejects(client.stat('file'), { code: 'RDMA_DEVICE_FATAL' });
});
