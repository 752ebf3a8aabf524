import { chmodSync, mkdirSync, mkdtempSync, realpathSync, symlinkSync, writeFileSync } from 'node:fs';
import { cpus, tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { VerblineError } from '../errors.js';
import { deviceTree, NODE_MODE } from '../uverbs/device-tree.js';
import { TREE_PREFIX } from '../uverbs/run-protocol.js';
import type { DeviceInfo } from '../verbs/index.js';

/** native/preload.h has room for this much. */
const MAX_ROOT_BYTES = 255;

/** An empty folder for a run's /sys and /dev. */
export function createTreeFolder(): string {
  const prefix = join(realpathSync(tmpdir()), TREE_PREFIX);
  if (Buffer.byteLength(`${prefix}XXXXXX`) <= MAX_ROOT_BYTES) return mkdtempSync(prefix);
  throw new VerblineError('RUN_FAILED', {
    problem: `The temporary folder's path is too long: ${tmpdir()}.`,
    nextStep: 'Set TMPDIR to a shorter one.',
  });
}

export function writeTree(root: string, info: DeviceInfo): void {
  for (const [name, entry] of Object.entries(deviceTree(info, cpus().length || 1))) {
    const path = join(root, name);
    mkdirSync(dirname(path), { recursive: true });
    if (typeof entry === 'string') {
      writeFileSync(path, `${entry}\n`, { mode: 0o444 });
    } else if ('linkTo' in entry) {
      symlinkSync(entry.linkTo, path);
    } else {
      writeFileSync(path, '');
      chmodSync(path, NODE_MODE);
    }
  }
}
