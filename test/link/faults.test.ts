import assert from 'node:assert/strict';
import { test } from 'node:test';
import { parseFaultSpec } from '#dist/link/fault-spec.js';
import { pair } from '../verbs/helpers.ts';

test('a fault spec is read as people type it', () => {
  const spec = { drop: 0.01, reorder: 0.02, duplicate: 0.005, corrupt: 0.001, delayMs: 0.25, seed: 7 };
  assert.deepEqual(parseFaultSpec('drop=0.01, reorder = 2%,duplicate=.005,corrupt=1e-3,delay=250us,seed=7,\r\n'), spec);
});

test('a wrong fault is named, with the choices', () => {
  for (const [text, message] of [
    ['loss=0.1', /"loss=0.1".*drop, reorder, duplicate, corrupt, delay and seed/],
    ['drop=2', /chance from 0 to 1/],
    ['drop', /chance from 0 to 1/],
    ['drop=0,01', /"01"/],
    ['delay=2', /us, ms or s/],
    ['seed=1.5', /whole number/],
  ]) {
    assert.throws(() => parseFaultSpec(text), { code: 'INVALID_ARGUMENT', message });
  }
});

test('a delay holds packets in both directions', async (t) => {
  const { a, b } = await pair(t, { a: { device: { faults: 'delay=30ms' } } });
  const start = performance.now();
  a.qp.postSend({ opcode: 'write', remote: b.region });
  assert.deepEqual(await a.outcomes(1), ['0 SUCCESS']);
  assert.ok(performance.now() - start >= 60);
});
