// Linux's NFS client is made to send every shape of chunk list that it has, and tshark confirms that it did.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { run, succeeded } from '../test/helpers/cli.ts';
import { bootLab, GUEST, HOST } from './harness.ts';

const lab = await bootLab();

// Direct I/O passes its sizes to the wire unchanged.
const SIZES = [1, 3801, 4097, 65_539, 1_048_575];
const LINK_TARGET = 'x/'.repeat(2000);

test("Linux's odd sizes, long links and short listings cross in read, write and reply chunks", async (t) => {
  const [folder, pcap] = [lab.folder(t), join(lab.folder(t), 'rpc.pcap')];
  const data = randomBytes(2 ** 20);
  writeFileSync(join(folder, 'source'), data);
  const flags = ['--address', HOST, '--allow', `${GUEST}/32`, '--pcap', pcap];
  const server = lab.startVerbline(t, ['nfs', 'serve', folder, ...flags]);
  await server.waitForLine(/^mount /);
  const mount = `mount -t nfs -o vers=3,rdma,port=20049,mountport=20048,nolock ${HOST}:${folder} /mnt`;
  const copies = SIZES.map((n) => `dd if=/mnt/source of=/mnt/${n} bs=${n} count=1 iflag=direct oflag=direct`);
  await lab.guest([mount, ...copies, `ln -s ${LINK_TARGET} /mnt/link`, 'umount /mnt'].join(' && '));
  const seen = await lab.guest(`${mount} && readlink /mnt/link && ls /mnt | wc -l && umount /mnt`);
  succeeded(await server.stop());

  for (const size of SIZES) assert.ok(readFileSync(join(folder, `${size}`)).equals(data.subarray(0, size)), `${size}`);
  assert.equal(readlinkSync(join(folder, 'link')), LINK_TARGET);
  assert.equal(seen, `${LINK_TARGET}\n${SIZES.length + 2}\n`);
  assert.doesNotMatch(await lab.guest('dmesg'), /rpcrdma|not responding/);

  const shapes = {
    'a read chunk of several segments': `ip.src == ${GUEST} && rpcordma.reads_count > 1`,
    'a write chunk with a segment left empty': `ip.src == ${HOST} && rpcordma.writes_count == 1 && rpcordma.rdma_length == 0`,
    'a reply in the reply chunk': `ip.src == ${HOST} && rpcordma.msg_type == 1`,
    'an inline reply with the reply chunk unused': `ip.src == ${HOST} && rpcordma.msg_type == 0 && rpcordma.reply_count == 1`,
    'a Send with invalidate': `ip.src == ${HOST} && infiniband.ieth`,
  };
  for (const [shape, filter] of Object.entries(shapes)) {
    assert.notEqual(succeeded(await run(['tshark', '-r', pcap, '-Y', filter])), '', `The capture lacks ${shape}.`);
  }
});
