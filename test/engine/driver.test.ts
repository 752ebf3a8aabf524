import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { Driver } from '#dist/engine/driver.js';
import { eventually } from '../verbs/helpers.ts';

// A guest clears its own `asleep` word as it rings, and only a wake that finds the engine asleep has it set again.
test('the engine tells its guests that it sleeps only when no turn is on its way', async (t) => {
  let [now, turns, isAsleep, turnsAsleep] = [0, 0, false, 0];
  const adapter = {
    alarms: {},
    transport: { watch() {}, lingerMs: () => 0, close() {} },
    idleMs: () => Number.POSITIVE_INFINITY,
    transmit: () => false,
    progress() {
      if (isAsleep) turnsAsleep++;
      return ++turns === 1;
    },
  };
  const driver = new Driver(adapter, { now: () => ++now });
  t.after(() => driver.close());
  driver.guests = { collectDoorbells: () => false, settle() {}, setAsleep: (asleep) => (isAsleep = asleep) };
  await eventually(() => isAsleep);
  await sleep(10);
  assert.equal(turnsAsleep, 0);
});
