import assert from 'node:assert/strict';
import { once } from 'node:events';
import { test } from 'node:test';
import { systemRuntime } from '#dist/os/runtime.js';
import { BufferPool } from '#dist/rpc/buffer-pool.js';
import { openClient } from '#dist/rpc/client.js';

test('a reconnect that is neither accepted nor refused gives way to a new one, within the timeout', async (t) => {
  // The client's own timers do not keep the process alive; a transport's socket does.
  const socket = setInterval(() => {}, 1000);
  t.after(() => clearInterval(socket));
  let attempts = 0;
  async function connect(events, signal) {
    const attempt = ++attempts;
    if (attempt === 2) throw await once(signal, 'abort').then(() => signal.reason);
    const trySend = ({ xid }) => {
      const reply = Buffer.alloc(24);
      reply.writeUInt32BE(xid);
      reply.writeUInt32BE(1, 4);
      queueMicrotask(() => (attempt === 1 ? events.onEnd(undefined) : events.onReply(xid, reply)));
      return true;
    };
    return { trySend, async close() {} };
  }
  const pool = new BufferPool(Buffer.alloc(4096));
  const transport = { peer: {}, name: 'the server', runtime: systemRuntime, pool, connect, async close() {} };
  const client = await openClient(transport, { timeoutMs: 1000 });
  t.after(() => client.close());
  assert.equal(await client.call({ program: 1, version: 1, procedure: 0, decode: (_, resent) => resent }), true);
  assert.equal(attempts, 3);
});
