// Linux's NFS client mounts our server.
import assert from 'node:assert/strict';
import { mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { succeeded } from '../test/helpers/cli.ts';
import { manifest, manifestCommand, writeLargeFile, writeSourceTree } from './files.ts';
import { bootLab, giveTo, HOST, HOST6 } from './harness.ts';

const lab = await bootLab();
const LAN = ['--address', HOST, '--allow', '10.77.0.0/24'];
const SLOW = { timeoutMs: 400_000 };

const source = join(lab.share, 'source');
writeSourceTree(source);
writeLargeFile(join(source, 'large.bin'));

async function serve(t, directory, args = LAN, user = 'nobody') {
  // Hooks run in this order, so the mount goes while its server still answers.
  t.after(() => lab.tryGuest('timeout 20 umount -fl /mnt'));
  const server = lab.startVerbline(t, ['nfs', 'serve', directory, ...args], { user });
  const [mountLine] = await server.waitForLine(/^mount .*/);
  return { server, mountLine };
}

/** The server stops cleanly, and has logged nothing: each problem's line starts with the time. */
async function finish(server) {
  await lab.guest('umount /mnt');
  const result = await server.stop();
  succeeded(result);
  assert.doesNotMatch(result.stderr, /^\d{4}-|error/m);
}

const mountOptions = async () => (await lab.guest('findmnt -no OPTIONS /mnt')).trim().split(',');

/** Reads a file that the host made, and writes one that the host reads. */
async function exchangeFiles(directory) {
  writeLargeFile(join(directory, 'from-host'), 3_000_001);
  await lab.guest('cp /mnt/from-host /mnt/from-guest', SLOW);
  assert.ok(readFileSync(join(directory, 'from-guest')).equals(readFileSync(join(directory, 'from-host'))));
}

test('rdma: Linux copies a tree and a 30 MB file to us as nobody, remounts, and reads the same bytes', async (t) => {
  const directory = lab.folder(t);
  const { server } = await serve(t, directory);
  const mount = `mount -t nfs -o vers=3,rdma,port=20049,mountport=20048,nolock ${HOST}:${directory} /mnt`;
  await lab.guest(`${mount} && cp -r /share/source /mnt/copy && umount /mnt && ${mount}`, SLOW);
  assert.ok((await mountOptions()).includes('proto=rdma'));
  assert.equal(await lab.guest(manifestCommand('/mnt/copy'), SLOW), manifest(source));
  assert.equal(manifest(join(directory, 'copy')), manifest(source));
  await lab.guest('rm -r /mnt/copy', SLOW);
  await finish(server);
});

for (const [name, args, mount, expected] of [
  ['falls back from version 4', ['--port', '2050'], 'mount -o rdma,port=2050', 'port=2050'],
  [
    'with sizes and timeouts',
    [],
    'mount -t nfs -o rdma,port=20049,nfsvers=3,rsize=262144,wsize=262144,hard,timeo=600,retrans=2',
    'wsize=262144',
  ],
  ['with no options at all', [], 'mount', 'proto=tcp'],
]) {
  test(`${mount.includes('rdma') ? 'rdma' : 'tcp'}: as root, with our portmapper, a mount ${name}`, async (t) => {
    const directory = lab.folder(t);
    const { server } = await serve(t, directory, [...LAN, ...args], 'root');
    await lab.guest(`(pgrep -x rpcbind || rpcbind) && ${mount} ${HOST}:${directory} /mnt`, SLOW);
    const options = await mountOptions();
    assert.ok(options.includes('vers=3') && options.includes(expected), options.join());
    assert.equal(options.includes('proto=rdma'), mount.includes('rdma'));
    await exchangeFiles(directory);
    assert.equal(statSync(join(directory, 'from-guest')).uid, 65534, 'root is squashed');
    await finish(server);
  });
}

for (const [transport, protocol] of [
  ['roce', 'rdma'],
  ['tcp', 'tcp'],
]) {
  for (const [family, args] of [
    ['', ['--address', '0.0.0.0', '--allow', '10.77.0.0/24']],
    ['6', ['--address', HOST6, '--allow', 'fd77::/64']],
  ]) {
    test(`${protocol}${family}: the printed mount line works as it stands`, async (t) => {
      const directory = join(lab.folder(t), "it's a $folder");
      mkdirSync(directory);
      const freePorts = ['--port', '0', '--tcp-port', '0', '--mount-port', '0', '--transport', transport];
      const { server, mountLine } = await serve(t, giveTo('nobody', directory), [...args, ...freePorts]);
      await lab.guest(mountLine, SLOW);
      assert.ok((await mountOptions()).includes(`proto=${protocol}${family}`));
      await exchangeFiles(directory);
      await finish(server);
    });
  }
}

test('tcp: a host that is not allowed is told so, and the log says how to allow it', async (t) => {
  const { server, mountLine } = await serve(t, lab.folder(t), ['--address', HOST, '--transport', 'tcp']);
  assert.match((await lab.tryGuest(mountLine)).stderr, /access denied by server/);
  await server.waitForLine(/Refused 10\.77\.0\.2.*--allow 10\.77\.0\.2/);
});

const EVERYDAY_WORK = `set -e; cd /mnt; umask 002
mkdir -p a/b; echo one > a/b/f; ln a/b/f hard; ln -s a/b/f soft; mkfifo fifo; mv a c; echo two >> hard
touch -d '2040-02-03 04:05:06.123456789 UTC' c/b/f; touch -h -d '2001-01-01 UTC' soft
(set -C; echo new > exclusive); ! (set -C; echo again > exclusive) 2>/dev/null || exit 1
exec 3> readonly; chmod 444 readonly; echo written >&3; exec 3>&-
echo open > doomed; exec 4< doomed; rm doomed; cat <&4; exec 4<&-
printf x | dd of=sparse bs=1 seek=5G status=none; truncate -s 7 hard; touch -r c/b/f sparse; echo > $'\\xff\\xfe'
git init -q repo; cd repo; echo text > file; git config --global safe.directory '*'
git add file; git -c user.name=A -c user.email=a@example.org commit -qm First; git gc -q; git fsck; cd ..; rm -r repo`;
const SURVEY = `cd /mnt; export LC_ALL=C TZ=UTC; stat -c '%N %F %a %h' * c/b/f; stat -c '%s %.10y' soft sparse; cat hard readonly`;

test("tcp: everyday work gives the same results as on Linux's own server", async (t) => {
  const work = async (mount) => {
    const done = await lab.guest(`${mount}\n${EVERYDAY_WORK}\ntouch -d '2040-02-03 UTC' sparse`, SLOW);
    return done + (await lab.guest(`umount /mnt && ${mount} && ${SURVEY}`, SLOW));
  };
  await lab.script('nfsd');
  const expected = await work('mount -t nfs -o vers=3,nolock 10.77.0.2:/export /mnt');
  await lab.guest('umount /mnt');
  const { server, mountLine } = await serve(t, lab.folder(t), [...LAN, '--transport', 'tcp']);
  assert.equal(await work(mountLine), expected);
  await finish(server);
});

test('rdma: a mount outlives a killed server, and a rename made while it was down', async (t) => {
  const directory = lab.folder(t);
  mkdirSync(join(directory, 'before'));
  writeFileSync(join(directory, 'before/file'), 'still here');
  const first = await serve(t, giveTo('nobody', directory));
  await lab.guest(first.mountLine, SLOW);
  const wait = 'echo inside; until [ -e /share/restarted ]; do sleep 0.2; done';
  const shell = lab.startGuest(t, `cd /mnt/before && timeout 200 sh -c '${wait}; cat file'`);
  await shell.waitForLine(/^inside/);
  await first.server.stop('SIGKILL');
  succeeded(await lab.host(['mv', join(directory, 'before'), join(directory, 'after')]));
  const { server } = await serve(t, directory);
  writeFileSync(join(lab.share, 'restarted'), '');
  assert.match(succeeded(await shell.exited), /still here$/);
  await finish(server);
});
