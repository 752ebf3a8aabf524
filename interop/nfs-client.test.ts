// Our NFS client against Linux's nfsd.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { join } from 'node:path';
import { after, test } from 'node:test';
import { failed, ROOT, succeeded } from '../test/helpers/cli.ts';
import { manifest, manifestCommand, writeLargeFile, writeSourceTree } from './files.ts';
import { bootLab, GUEST, GUEST6, giveTo } from './harness.ts';

const lab = await bootLab();
await lab.script('nfsd');
await lab.guest('chmod 1777 /export');

const EXPORT = `nfs://${GUEST}/export`;
const nfs = (args: string[], options?) => lab.verbline(['nfs', ...args], { timeoutMs: 300_000, ...options });

const tree = join(lab.folder({ after }), 'tree');
writeSourceTree(tree);
writeLargeFile(join(tree, 'large.bin'));
giveTo('nobody', tree);

const modesAndTimes = (root: string) => `cd ${root} && find . -printf '%p %m %.17T@\\n' | LC_ALL=C sort`;

for (const transport of ['roce', 'tcp']) {
  test(`cp -r takes a source tree and a 30 MB file to nfsd and back, over ${transport}`, async (t) => {
    const back = join(lab.folder(t), 'back');
    t.diagnostic(succeeded(await nfs(['cp', '-r', tree, `${EXPORT}/${transport}`, '--transport', transport])));
    assert.equal(await lab.guest(manifestCommand(`/export/${transport}`)), manifest(tree));
    t.diagnostic(succeeded(await nfs(['cp', '-r', `${EXPORT}/${transport}`, back, '--transport', transport])));
    assert.equal(manifest(back), manifest(tree));

    const expected = succeeded(await lab.host(['sh', '-c', modesAndTimes(tree)]));
    assert.equal(await lab.guest(modesAndTimes(`/export/${transport}`)), expected);
    assert.equal(succeeded(await lab.host(['sh', '-c', modesAndTimes(back)])), expected);
  });

  test(`the library's methods act on nfsd as those of node:fs do, over ${transport}`, async (t) => {
    const steps = readFileSync(join(ROOT, 'test/nfs/client/operations.js'));
    writeFileSync(join(lab.packageDir, 'operations.js'), steps, { mode: 0o644 });
    await lab.guest(`install -d -o nobody /export/library-${transport}`);
    const program = `
      import { connect } from 'verbline/nfs';
      import { compareWithFs } from './operations.js';
      process.umask(0o022);
      const client = await connect('${EXPORT}/library-${transport}', { transport: '${transport}' });
      await compareWithFs(client, '${lab.folder(t)}');
      await client.close();`;
    const options = { cwd: lab.packageDir, timeoutMs: 300_000 };
    succeeded(await lab.host([lab.node, '--input-type=module', '-e', program], options));
  });
}

test('two copies from one address run side by side, and neither breaks when the other exits', async (t) => {
  await lab.guest('install -d -o nobody /export/two');
  const [folder, large] = [lab.folder(t), readFileSync(join(tree, 'large.bin')).subarray(0, 4_000_000)];
  // Each copies from a pipe, so the test decides when it ends.
  const startCopy = async (name: string) => {
    const pipe = join(folder, name);
    succeeded(await lab.host(['mkfifo', pipe]));
    const copy = lab.startVerbline(t, ['nfs', 'cp', pipe, `${EXPORT}/two/${name}`]);
    const input = await Promise.race([open(pipe, 'w'), copy.exited.then(({ transcript }) => assert.fail(transcript))]);
    await input.writeFile(large);
    return async () => {
      await input.writeFile(large);
      await input.close();
      succeeded(await copy.exited);
    };
  };
  const finishFirst = await startCopy('first');
  const finishSecond = await startCopy('second');
  await finishFirst();
  await finishSecond();
  const sum = createHash('sha256').update(large).update(large).digest('hex');
  assert.equal(await lab.guest('cd /export/two && sha256sum *'), `${sum}  first\n${sum}  second\n`);
});

test('ls and cat reach nfsd over IPv6, and without koffi over TCP', async () => {
  await lab.guest('mkdir /export/six && echo hello > "/export/six/a b"');
  assert.equal(succeeded(await nfs(['ls', `nfs://[${GUEST6}]/export/six`])), 'a b\n');
  assert.equal(succeeded(await nfs(['cat', `nfs://[${GUEST6}]:20049/export/six/a%20b`])), 'hello\n');
  const portable = { env: { VERBLINE_PORTABLE: '1' } };
  assert.equal(succeeded(await nfs(['cat', `${EXPORT}/six/a b`, '--transport', 'tcp'], portable)), 'hello\n');
});

test('an upload outlives a restart of nfsd that loses what was not committed', async (t) => {
  await lab.guest('install -d -o nobody /export/restart');
  const draft = '/export/restart/.verbline-*';
  const restarted = lab.guest(
    `timeout 100 sh -c 'until test -s ${draft}; do sleep 0.05; done' && rpc.nfsd 0 && truncate -s 0 ${draft}`,
    { timeoutMs: 120_000 },
  );
  const copy = lab.startVerbline(t, ['nfs', 'cp', join(tree, 'large.bin'), `${EXPORT}/restart`, '--timeout', '60']);
  await restarted;
  await lab.script('nfsd');
  succeeded(await copy.exited);
  const checksum = succeeded(await lab.host(['sh', '-c', `sha256sum < ${tree}/large.bin`]));
  assert.equal(await lab.guest('sha256sum < /export/restart/large.bin'), checksum);
});

test('a full disk on either side is explained, and leaves no file', async (t) => {
  await lab.guest(`mkdir /small && mount -t tmpfs -o size=2m,mode=1777 none /small &&
    exportfs -o rw,insecure,fsid=2 10.77.0.1:/small && head -c 5000000 /dev/urandom > /export/five`);
  failed(await nfs(['cp', join(tree, 'large.bin'), `nfs://${GUEST}/small`]), 1, /ENOSPC.*\n.*server's disk/);
  assert.equal(await lab.guest('ls -A /small'), '');

  const script = 'mount -t tmpfs -o size=2m none "$0" && { "$@" "$0"; status=$?; ls -A "$0"; exit $status; }';
  const cp = [lab.node, join(lab.packageDir, 'dist/cli/main.js'), 'nfs', 'cp', `${EXPORT}/five`];
  const result = await lab.host(['unshare', '-m', 'sh', '-c', script, lab.folder(t), ...cp], { user: 'root' });
  failed(result, 1, /five: no space left.*\nFree some space/);
  assert.equal(result.stdout, '');
});

test('a wrong export, a wrong port, no route and missing rights are each explained', async () => {
  await lab.guest('install -m 600 /dev/null /export/private');
  failed(await nfs(['ls', `nfs://${GUEST}/nothing`]), 1, /no export that holds \/nothing\.\n.*\/export/);
  failed(await nfs(['ls', `nfs://${GUEST}:20050/export`]), 1, /Nothing listens for NFS on RDMA port 20050/);
  // The lab's namespace has no route beyond its own networks.
  failed(await nfs(['ls', 'nfs://10.78.0.2/export']), 1, /route/);
  failed(await nfs(['cat', `${EXPORT}/private`]), 1, /permission denied/);
});

test('a `secure` export admits root, and its refusal of others is explained', async () => {
  await lab.script('nfsd', 'rw,secure');
  for (const transport of ['roce', 'tcp']) {
    assert.match(succeeded(await nfs(['ls', EXPORT, '--transport', transport], { user: 'root' })), /^six$/m);
    failed(await nfs(['ls', EXPORT, '--transport', transport]), 1, /refused.*\n.*`insecure`/);
  }
});
