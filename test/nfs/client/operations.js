// Runs the same steps on `node:fs/promises` and on a client, and demands the same results and error codes.
// The tests with our server and with Linux share it. It is JavaScript so that the lab can run it as it is.
import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import * as fs from 'node:fs/promises';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';

const large = randomBytes(2_500_003);
const notUtf8 = Buffer.from([0x6e, 0xff, 0xfe]);
const slices = (data, size) =>
  Array.from({ length: Math.ceil(data.length / size) }, (_, i) => data.subarray(i * size, (i + 1) * size));
const brief = (stats) => [stats.mode.toString(8), stats.isDirectory() || [stats.size, stats.nlink], stats.isFile()];

async function withFile(opening, action) {
  const file = await opening;
  try {
    return await action(file);
  } finally {
    await file.close();
  }
}

/** `x` has the methods, and `p` makes a path for it. */
const STEPS = [
  (x, p) => x.mkdir(p('d')),
  (x, p) => x.mkdir(p('d')),
  (x, p) => x.mkdir(p('missing/d')),
  (x, p) => x.mkdir(p('d/e/f/'), { recursive: true, mode: 0o750 }).then(() => x.stat(p('d/e/f')).then(brief)),
  (x, p) => x.mkdir(p('d/e'), { recursive: true }).then(() => 'no error'),
  (x, p) => x.writeFile(p('d/a'), 'héllo'),
  (x, p) => x.mkdir(p('d/a'), { recursive: true }),
  (x, p) => x.mkdir(p('d/a/b'), { recursive: true }),
  (x, p) => x.readFile(p('d/a'), 'utf8'),
  (x, p) => x.readFile(p('d/e/../a'), { encoding: 'hex' }),
  (x, p) => x.readFile(p('d/a/')),
  (x, p) => x.readFile(p('d')),
  (x, p) => x.readFile(p('nothing')),
  (x, p) => x.readFile(p('n'.repeat(256))),
  (x, p) => x.writeFile(p('d'), 'x'),
  (x, p) => x.writeFile(p('d/a'), 'x', { flag: 'wx' }),
  (x, p) => x.writeFile(p('d/a'), 5).catch(() => x.readFile(p('d/a'))),
  (x, p) => x.writeFile(p('only'), 'x', { flag: 'wx', mode: 0o640 }).then(() => x.stat(p('only')).then(brief)),
  (x, p) => x.stat(p('only')).then(({ mtimeMs }) => Math.abs(mtimeMs - Date.now()) < 600_000),
  (x, p) => x.appendFile(p('d/a'), new Uint16Array([0x2121])).then(() => x.readFile(p('d/a'))),
  (x, p) => x.writeFile(p('d/a'), ['s', Buffer.from('hort')]).then(() => x.readFile(p('d/a'))),
  (x, p) => x.writeFile(p('empty'), '').then(() => x.readFile(p('empty'))),
  (x, p) => x.writeFile(p('large'), large).then(async () => large.equals(await x.readFile(p('large')))),
  (x, p) => x.truncate(p('large'), 2_000_001).then(() => x.stat(p('large')).then(brief)),
  (x, p) => buffer(x.createReadStream(p('large'), { start: 7, end: 1_500_000 })),
  (x, p) => buffer(x.createReadStream(p('large'), { start: 3_000_000 })),
  (x, p) => buffer(x.createReadStream(p('nothing'))),
  (x, p) => pipeline(Readable.from(slices(large, 70_001)), x.createWriteStream(p('streamed'))),
  (x, p) => pipeline(Readable.from(['tail']), x.createWriteStream(p('streamed'), { flags: 'a' })),
  (x, p) => pipeline(Readable.from(['mid']), x.createWriteStream(p('streamed'), { flags: 'r+', start: 9 })),
  (x, p) => buffer(x.createReadStream(p('streamed'))),
  (x, p) => pipeline(Readable.from(['x']), x.createWriteStream(p('missing/x'))),
  (x, p) =>
    withFile(x.open(p('handle'), 'w+'), async (file) => {
      const reused = Buffer.from('abcdef');
      await file.write(reused, 1, 4);
      await file.write(reused.fill('z'), { length: 1 });
      await file.write('far', 10);
      await file.write('Q', 2);
      const { bytesRead, buffer: read } = await file.read(Buffer.alloc(20, 1), 2, 18, 0);
      const rest = await file.readFile();
      await file.truncate(4);
      await file.chmod(0o600);
      await file.utimes(5, new Date(6500));
      await file.sync();
      const stats = await file.stat();
      return [bytesRead, read, rest, brief(stats), stats.atimeMs, stats.mtime];
    }),
  (x, p) =>
    withFile(x.open(p('sparse'), 'w+'), async (file) => {
      await file.write('end', 2 ** 32 + 5);
      const seen = [await file.read(Buffer.alloc(9, 1), { position: 2 ** 32 + 1 }), (await file.stat()).size];
      await file.truncate();
      return [{ ...seen[0] }, seen[1]];
    }),
  (x, p) => withFile(x.open(p('handle')), (file) => file.write('x')),
  (x, p) => withFile(x.open(p('handle'), 'a'), (file) => file.read(Buffer.alloc(1), 0, 1, 0)),
  (x, p) => withFile(x.open(p('handle')), async (file) => file).then((closed) => closed.stat()),
  (x, p) => x.symlink('d/e', p('link')),
  (x, p) => x.symlink('other', p('link')),
  (x, p) => x.readlink(p('link')),
  (x, p) => x.readlink(p('d/a')),
  (x, p) => Promise.all(['link', 'link/'].map((path) => x.lstat(p(path)).then((stats) => stats.isSymbolicLink()))),
  (x, p) => x.readFile(p('link/../a'), 'utf8'),
  (x, p) => x.symlink('loop', p('loop')).then(() => x.stat(p('loop'))),
  (x, p) => x.symlink('d/made', p('dangling')).then(() => x.stat(p('dangling'))),
  (x, p) => x.writeFile(p('dangling'), 'x', { flag: 'wx' }),
  (x, p) => x.writeFile(p('dangling'), 'through').then(() => x.readFile(p('d/made'), 'utf8')),
  (x, p) => x.symlink('t'.repeat(4000), p('long')).then(() => x.readlink(p('long'))),
  (x, p) => x.link(p('d/a'), p('hard')).then(() => x.stat(p('d/a')).then(brief)),
  (x, p) => x.link(p('d/a'), p('hard')),
  (x, p) => x.rename(p('hard'), p('only')).then(() => x.readFile(p('only'))),
  (x, p) => x.rename(p('hard'), p('again')),
  (x, p) => x.rename(p('d/e/f'), p('d')),
  (x, p) => x.chmod(p('only'), 0o751).then(() => x.stat(p('d/a')).then(brief)),
  (x, p) => x.chown(p('only'), -1, -1),
  (x, p) => x.utimes(p('only'), 1e9, 1_234_567_890.25).then(async () => (await x.stat(p('only'))).mtimeMs),
  (x, p) => x.access(p('only'), fs.constants.R_OK | fs.constants.W_OK | fs.constants.X_OK).then(() => 'granted'),
  (x, p) => x.access(p('empty'), fs.constants.X_OK),
  (x, p) => x.writeFile(Buffer.concat([Buffer.from(p('d/')), notUtf8]), 'bytes'),
  (x, p) => x.readdir(p('d'), { encoding: 'buffer' }),
  (x, p) => x.readdir(p('d/a')),
  (x, p) => Promise.all(Array.from({ length: 300 }, (_, i) => x.symlink('x', p(`d/e/${'w'.repeat(240)}${i}`)))),
  (x, p) => x.readdir(p('link')),
  async (x, p) =>
    (await x.readdir(p('d/e'), { withFileTypes: true })).map((entry) => [entry.name, entry.isDirectory()]),
  (x, p) => x.statfs(p('d')).then(({ bsize, blocks, bfree }) => bsize > 0 && blocks >= bfree && bfree > 0),
  (x, p) => x.rmdir(p('d')),
  (x, p) => x.rmdir(p('only')),
  (x, p) => x.rmdir(p('d/e/f')),
  (x, p) => x.unlink(p('d')),
  (x, p) => x.unlink(p('only')),
  (x, p) => x.rm(p('only')),
  (x, p) => x.rm(p('only'), { force: true }),
  (x, p) => x.symlink('../large', p('d/out')).then(() => x.rm(p('d'), { recursive: true })),
  (x, p) => x.readdir(p('.')),
];

/** Both folders must be empty, and the process's umask 022. */
export async function compareWithFs(client, localFolder) {
  const local = { ...fs, createReadStream, createWriteStream };
  const outcome = (running) => running.catch((error) => ({ failed: error.code ?? error }));
  for (const step of STEPS) {
    const expected = await outcome(step(local, (path) => `${localFolder}/${path}`));
    assert.deepEqual(await outcome(step(client, (path) => path)), expected, `This differs from node:fs: ${step}`);
  }
}
