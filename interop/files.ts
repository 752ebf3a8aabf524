// Files to copy, the same on every run, and a way to compare them on both sides of the lab.
import { execFileSync } from 'node:child_process';
import { createCipheriv, createHash } from 'node:crypto';
import { mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

/** Bytes that look random, so that a block in the wrong place shows. */
function noise(seed: string, length: number): Buffer {
  const key = createHash('sha256').update(seed).digest();
  return createCipheriv('aes-256-ctr', key, Buffer.alloc(16)).update(Buffer.alloc(length));
}

export function writeLargeFile(path: string, bytes = 30_000_000): void {
  writeFileSync(path, noise('large', bytes));
}

/** Around XDR's padding, the path MTUs, the inline thresholds and the usual transfer sizes. */
const EDGE_SIZES = [0, 1, 2, 3, 4, 5, 1023, 1024, 1025, 4095, 4096, 4097, 8191, 65_537, 262_145, 1_048_579];

/** About 170 files and 2 MB: nested, wide and empty folders, awkward sizes and names, a script and a symbolic link. */
export function writeSourceTree(root: string): void {
  const write = (path: string, length: number, mode = 0o644) => {
    mkdirSync(join(root, path, '..'), { recursive: true });
    writeFileSync(join(root, path), noise(path, length), { mode });
  };
  for (const size of EDGE_SIZES) write(`sizes/${size}.bin`, size);
  for (let i = 0; i < 30; i++) write(`src/part${i % 3}/unit${i % 5}/file${i}.c`, (i * 7919) % 20_000);
  for (let i = 0; i < 120; i++) write(`include/a-header-with-quite-a-long-name-${i}.h`, i * 13);
  for (const name of ['.hidden', 'with space.txt', 'übergröße-文件.md', 'n'.repeat(255)]) write(name, 100);
  write('a/b/c/d/e/f/g/h/deep.txt', 100);
  write('configure', 300, 0o755);
  mkdirSync(join(root, 'empty'));
  symlinkSync('src/part0/unit0/file0.c', join(root, 'link'));
}

/** A shell command that lists a tree: each entry's name and type, each link's target and each file's SHA-256. */
export function manifestCommand(root: string): string {
  const entries = `find . -mindepth 1 -printf '%p %y %l\\n' -type f -exec sha256sum {} +`;
  return `cd '${root.replaceAll("'", "'\\''")}' && set -o pipefail && ${entries} | LC_ALL=C sort`;
}

/** What `manifestCommand` prints for a tree on the host. */
export function manifest(root: string): string {
  return execFileSync('bash', ['-c', manifestCommand(root)], { encoding: 'utf8' });
}
