import assert from 'node:assert/strict';
import { test } from 'node:test';
import { setTimeout as sleep } from 'node:timers/promises';
import { uniformInt } from 'pure-rand/distribution/uniformInt';
import { xoroshiro128plus } from 'pure-rand/generator/xoroshiro128plus';
import { CM_QUEUE_KEY } from '#dist/wire/cm.js';
import { Opcode, Syndrome } from '#dist/wire/roce.js';
import { bringUp, eventually, pattern, side } from '../verbs/helpers.ts';
import { scriptedPeer } from './scripted-peer.ts';

const answers = (packets) => packets.map(({ syndrome, psn }) => [syndrome, psn]);

for (const retryCount of [0, 3, 7]) {
  test(`a retry count of ${retryCount} sends a request ${retryCount + 1} times`, async (t) => {
    const { ours, packets } = await scriptedPeer(t, { timeout: 10, retryCount });
    ours.qp.postSend({ opcode: 'send' });
    assert.deepEqual(await ours.outcomes(1), ['0 RETRY_EXC_ERR']);
    const { packetsSent } = await ours.device.counters();
    await eventually(() => packets.length === packetsSent);
    assert.deepEqual(
      packets.map(({ psn }) => psn),
      Array(retryCount + 1).fill(100),
    );
  });
}

test('an RNR retry count of 2 gives up at the third NAK, and a sequence NAK does not cut the wait short', async (t) => {
  const { ours, send, expect, packets } = await scriptedPeer(t, { rnrRetryCount: 2 });
  ours.qp.postSend({ opcode: 'send' });
  const start = performance.now();
  for (let nak = 0; nak < 3; nak++) {
    await expect(1);
    send({ opcode: Opcode.ACKNOWLEDGE, psn: 100, syndrome: Syndrome.RNR_NAK | 24 });
    send({ opcode: Opcode.ACKNOWLEDGE, psn: 100, syndrome: Syndrome.SEQUENCE_ERROR });
  }
  assert.deepEqual([await ours.outcomes(1), packets], [['0 RNR_RETRY_EXC_ERR'], []]);
  assert.ok(performance.now() - start >= 2 * 40.96);
});

test('the packet that fills the window asks for an ACK, and a NAK resends from its PSN', async (t) => {
  const { ours, send, expect, packets } = await scriptedPeer(t, { timeout: 0 });
  ours.qp.postSend({ opcode: 'send', segments: ours.segment() });
  const window = await expect(32);
  await sleep(20);
  assert.deepEqual([window.at(-1).ackRequest, packets.length], [true, 0]);
  assert.ok(window.filter(({ ackRequest }) => ackRequest).length <= 5);
  send({ opcode: Opcode.ACKNOWLEDGE, psn: 110, syndrome: Syndrome.SEQUENCE_ERROR });
  assert.deepEqual(
    (await expect(2)).map(({ psn }) => psn),
    [110, 111],
  );
});

test('a request that counted on the ACK of the next asks for its own when that one cannot be sent', async (t) => {
  const { ours, send, expect } = await scriptedPeer(t, { timeout: 0 });
  const memory = new Uint8Array(64);
  const region = await ours.domain.register(memory);
  for (const id of [1, 2]) ours.qp.postSend({ opcode: 'send', id });
  ours.qp.postSend({ opcode: 'send', id: 3, segments: [{ region }] });
  structuredClone(memory.buffer, { transfer: [memory.buffer] });
  assert.equal((await expect(3)).at(-1).ackRequest, true);
  send({ opcode: Opcode.ACKNOWLEDGE, psn: 101 });
  assert.deepEqual(await ours.outcomes(3), ['1 SUCCESS', '2 SUCCESS', '3 LOC_PROT_ERR']);
});

test('an ACK never completes a read; the rest is asked for, and may start with a Middle', async (t) => {
  const { ours, send, expect } = await scriptedPeer(t, { timeout: 0 });
  const data = pattern(2500);
  ours.qp.postSend({
    opcode: 'read',
    id: 1,
    segments: ours.segment(0, 2500),
    remote: { address: 0xffff_fe00n, remoteKey: 9 },
  });
  ours.qp.postSend({ opcode: 'send', id: 2 });
  assert.deepEqual(
    (await expect(2)).map(({ psn }) => psn),
    [100, 103],
  );
  send({ opcode: Opcode.READ_RESPONSE_FIRST, psn: 100 }, data.subarray(0, 1024));
  send({ opcode: Opcode.ACKNOWLEDGE, psn: 103 });
  const [again] = await expect(2);
  assert.deepEqual(
    [again.psn, again.addressHigh, again.addressLow, again.messageBytes, ours.cq.poll()],
    [101, 1, 0x200, 1476, undefined],
  );
  send({ opcode: Opcode.READ_RESPONSE_MIDDLE, psn: 101 }, data.subarray(1024, 2048));
  send({ opcode: Opcode.READ_RESPONSE_LAST, psn: 102 }, data.subarray(2048));
  send({ opcode: Opcode.ACKNOWLEDGE, psn: 103 });
  assert.deepEqual(await ours.outcomes(2), ['1 SUCCESS', '2 SUCCESS']);
  assert.deepEqual(ours.bytes.subarray(0, 2500), data);
});

test('a gap draws one NAK, and a duplicate is acknowledged but not carried out again', async (t) => {
  const { ours, send, expect, packets } = await scriptedPeer(t);
  for (const id of [1, 2]) ours.qp.postReceive({ id });
  send({ opcode: Opcode.SEND_ONLY, psn: 101 });
  assert.deepEqual(answers(await expect(1)), [[Syndrome.SEQUENCE_ERROR, 100]]);
  send({ opcode: Opcode.SEND_ONLY, psn: 102 });
  for (let copy = 0; copy < 2; copy++) {
    await sleep(10);
    send({ opcode: Opcode.SEND_ONLY, psn: 100 });
    assert.deepEqual(answers(await expect(1)), [[Syndrome.ACK, 100]]);
  }
  assert.deepEqual([await ours.outcomes(1), ours.cq.poll(), packets], [['1 SUCCESS'], undefined, []]);
});

test("a duplicate read is answered again, and no ACK names a read's PSN", async (t) => {
  const { ours, send, expect, range } = await scriptedPeer(t);
  pattern(2048).copy(ours.bytes);
  send({ opcode: Opcode.READ_REQUEST, psn: 100, ...range(0, 2048) });
  await expect(2);
  send({ opcode: Opcode.READ_REQUEST, psn: 101, ...range(1024, 1024) });
  const [again] = await expect(1);
  assert.deepEqual([again.opcode, again.psn, again.payload], [Opcode.READ_RESPONSE_ONLY, 101, pattern(1024, 1024)]);
  send({ opcode: Opcode.WRITE_ONLY, psn: 99 });
  assert.deepEqual(answers(await expect(1)), [[Syndrome.ACK, 99]]);
});

test('a destroyed QP sends the ACK that it owes, acknowledges duplicates, and takes nothing new', async (t) => {
  const { ours, send, expect, range, packets } = await scriptedPeer(t);
  ours.qp.postReceive({});
  ours.cq.onCompletion(() => ours.qp.close());
  for (let copy = 0; copy < 2; copy++) {
    send({ opcode: Opcode.SEND_ONLY, psn: 100 });
    assert.deepEqual(answers(await expect(1)), [[Syndrome.ACK, 100]]);
  }
  send({ opcode: Opcode.WRITE_ONLY, psn: 101, ...range(0, 1) }, Buffer.of(1));
  await sleep(20);
  assert.deepEqual([packets, ours.bytes[0]], [[], 0]);
});

for (const [name, opcode, messageBytes, payloadBytes] of [
  ['a Middle with no First', Opcode.WRITE_MIDDLE, 0, 1024],
  ['a short First', Opcode.WRITE_FIRST, 4000, 512],
  ['an Only above the MTU', Opcode.WRITE_ONLY, 2048, 2048],
  ['more bytes than its header claims', Opcode.WRITE_ONLY, 4, 8],
  ['fewer bytes than its header claims', Opcode.WRITE_ONLY, 8, 4],
]) {
  test(`a write with ${name} is refused, again if asked again, and touches no byte`, async (t) => {
    const { ours, send, expect, range } = await scriptedPeer(t);
    for (let copy = 0; copy < 2; copy++) {
      send({ opcode, psn: 100, ...range(0, messageBytes) }, Buffer.alloc(payloadBytes, 1));
      assert.deepEqual(answers(await expect(1)), [[Syndrome.INVALID_REQUEST, 100]]);
    }
    assert.deepEqual([ours.events, ours.bytes.includes(1)], [['QP_REQ_ERR'], false]);
  });
}

test('a key that is revoked in the middle of a write stops it', async (t) => {
  const { ours, send, expect, range } = await scriptedPeer(t);
  send({ opcode: Opcode.WRITE_FIRST, psn: 100, ...range(0, 2048) }, Buffer.alloc(1024, 1));
  await expect(1);
  await ours.region.close();
  send({ opcode: Opcode.WRITE_LAST, psn: 101 }, Buffer.alloc(1024, 2));
  assert.deepEqual([answers(await expect(1)), ours.bytes.includes(2)], [[[Syndrome.REMOTE_ACCESS_ERROR, 101]], false]);
});

test('malformed, damaged and stray packets are counted and dropped', async (t) => {
  const { ours, build, seal, sendRaw, send, expect } = await scriptedPeer(t);
  const changed = (at, value) => build({ opcode: Opcode.WRITE_ONLY, psn: 100 }).fill(value, at, at + 1);
  const good = build({ opcode: Opcode.WRITE_ONLY, psn: 100 });
  for (const length of [0, 1, 15, 16, 30]) sendRaw(good.subarray(0, length));
  for (const bytes of [Buffer.alloc(9000), seal(changed(0, 0x1f)), seal(changed(1, 1))]) sendRaw(bytes);
  send({ opcode: Opcode.UD_SEND_ONLY, destinationQp: 1, queueKey: CM_QUEUE_KEY }, Buffer.alloc(255));
  sendRaw(changed(20, 1));
  sendRaw(seal(changed(3, 0)));
  send({ opcode: Opcode.WRITE_ONLY, psn: 100, destinationQp: 5 });
  send({ opcode: Opcode.UD_SEND_ONLY, destinationQp: 1, queueKey: 7 }, Buffer.alloc(256));
  sendRaw(good);
  assert.deepEqual(answers(await expect(1)), [[Syndrome.ACK, 100]]);
  const { malformedPackets, icrcErrors, strayPackets } = await ours.device.counters();
  assert.deepEqual(
    { malformedPackets, icrcErrors, strayPackets },
    { malformedPackets: 9, icrcErrors: 1, strayPackets: 3 },
  );
});

test('random packets with good checksums harm no other connection', async (t) => {
  const { ours, seal, build, sendRaw, send } = await scriptedPeer(t);
  const generator = xoroshiro128plus(7);
  const below = (limit) => uniformInt(generator, 0, limit - 1);
  const noise = (length) => Buffer.from(Uint8Array.from({ length }, () => (below(3) ? below(256) : 0)));
  const other = await side(t);
  const bystander = await ours.domain.createQueuePair({ sendCq: await ours.device.createCompletionQueue(8) });
  await bystander.modify({ state: 'INIT', access: { remoteWrite: true } });
  await bringUp(bystander, other.device.info.address, other.qp.number);
  await bringUp(other.qp, ours.device.info.address, bystander.number);
  const { peerAddress } = await ours.qp.query();
  await ours.device.listen({ port: 1 }, (request) => request.reject());
  ours.cq.onCompletion(() => {});

  for (let round = 1; round <= 150; round++) {
    for (const state of ['RESET', 'INIT']) await ours.qp.modify({ state });
    await bringUp(ours.qp, peerAddress, 17, { psn: 100, timeout: 0 });
    ours.qp.postReceive({ segments: ours.segment(0, 2000) });
    for (const opcode of ['read', 'send'])
      ours.qp.postSend({ opcode, segments: ours.segment(0, below(3000)), remote: ours.region });
    for (let packet = 0; packet < 8; packet++) {
      const header = build({ opcode: below(0x18), psn: 99 + below(4) }).subarray(0, 12);
      sendRaw(seal(Buffer.concat([header, noise([0, 4, 16, 20, 1024, 1028][below(6)] + 4)])));
    }
    const mad = noise(256);
    mad.writeUInt32BE(0x0107_0203, 0);
    mad.writeUInt16BE(0x10 + below(9), 16);
    if (below(2)) mad.writeBigUInt64BE(0x0106_0001n, 32);
    send({ opcode: Opcode.UD_SEND_ONLY, destinationQp: 1, queueKey: CM_QUEUE_KEY }, mad);
    await eventually(async () => (await ours.device.counters()).packetsReceived >= round * 9);
  }
  other.qp.postSend({ opcode: 'write', inline: Buffer.from('alive'), remote: ours.region, remoteOffset: 9000 });
  assert.deepEqual([await other.outcomes(1), ours.bytes.toString('latin1', 9000, 9005)], [['0 SUCCESS'], 'alive']);
});
