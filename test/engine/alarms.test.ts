import assert from 'node:assert/strict';
import { test } from 'node:test';
import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';
import { Alarms } from '#dist/engine/alarms.js';

test('alarms that are set, moved and cancelled at random ring when a plain list says so', () => {
  const generator = xoroshiro128plus(1);
  const below = (limit) => uniformInt(generator, 0, limit - 1);
  const alarms = new Alarms();
  const due = new Map();
  let rung = [];
  const all = Array.from({ length: 50 }, (_, index) => alarms.create(() => rung.push(index)));
  for (let step = 0; step < 20_000; step++) {
    const [index, delay, action] = [below(50), below(300), below(4)];
    if (action === 0) {
      all[index].cancel();
      due.delete(index);
    } else if (action === 1) {
      all[index].ringBy(alarms.now + delay);
      due.set(index, Math.min(alarms.now + delay, due.get(index) ?? Number.POSITIVE_INFINITY));
    } else {
      all[index].set(delay);
      due.set(index, alarms.now + delay);
    }
    alarms.now += below(5);
    rung = [];
    alarms.ringDue();
    const expected = [...due].filter(([, at]) => at <= alarms.now).map(([which]) => which);
    assert.deepEqual(rung.toSorted(), expected.toSorted());
    for (const which of expected) due.delete(which);
  }
});
