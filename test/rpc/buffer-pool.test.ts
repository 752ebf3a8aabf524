import assert from 'node:assert/strict';
import { test } from 'node:test';
import { BufferPool } from '#dist/rpc/buffer-pool.js';
import { seededRandom } from './seeded.ts';

const POOL_BYTES = 256 * 1024;

test('loans never overlap, and all memory comes back in one piece (seeds 1 to 20)', () => {
  for (let seed = 1; seed <= 20; seed++) {
    const random = seededRandom(seed);
    const pool = new BufferPool(Buffer.alloc(POOL_BYTES));
    const loans = [];
    for (let step = 0; step < 300; step++) {
      const loan = random(2)
        ? pool.tryAcquire(1 + random(40_000))
        : loans.splice(random(loans.length), 1)[0]?.release();
      if (!loan) continue;
      const isApart = ({ bytes }) =>
        bytes.byteOffset + bytes.length <= loan.bytes.byteOffset ||
        loan.bytes.byteOffset + loan.bytes.length <= bytes.byteOffset;
      assert.ok(loans.every(isApart), `seed ${seed}`);
      loans.push(loan);
    }
    for (const loan of loans) loan.release();
    assert.ok(pool.tryAcquire(POOL_BYTES), `seed ${seed}`);
  }
});

test('memory that a call retains is not lent again, even if its borrower releases it twice', () => {
  const pool = new BufferPool(Buffer.alloc(POOL_BYTES));
  const loan = pool.tryAcquire(POOL_BYTES);
  const retained = pool.retain(loan.bytes.subarray(5, 9));
  loan.release();
  loan.release();
  assert.equal(pool.tryAcquire(1), undefined);
  assert.equal(pool.retain(Buffer.alloc(4)), undefined);
  retained.release();
  assert.ok(pool.tryAcquire(1));
});

test('an aborted borrower gives up its place, and a small one need not queue', async () => {
  const pool = new BufferPool(Buffer.alloc(POOL_BYTES));
  pool.tryAcquire(1);
  const controller = new AbortController();
  const [first, second] = [pool.acquire(POOL_BYTES, controller.signal), pool.acquire(POOL_BYTES / 2)];
  assert.equal((await Promise.race([second, pool.acquire(100)])).bytes.length, 100);
  controller.abort();
  await assert.rejects(first, { name: 'AbortError' });
  assert.equal((await second).bytes.length, POOL_BYTES / 2);
});
