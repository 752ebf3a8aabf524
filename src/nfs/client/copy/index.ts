import { invalidArgument } from '../../../errors.js';
import type { Timer } from '../../../os/runtime.js';
import type { Trail } from '../resolve.js';
import type { Session } from '../session.js';
import type { CopyOptions, CopyResult } from '../types.js';
import { downloadFile, pourFile, type Transfer, uploadFile } from './files.js';
import { type LocalEntry, localSide } from './local.js';
import { type RemoteEntry, remoteSide } from './remote.js';
import type { Direction, Entry } from './side.js';
import { lastName, TreeCopy } from './tree.js';

/** How long a copy that has stopped waits for the server to remove its drafts. */
const CLEAN_UP_MS = 3000;

/** `path` starts from `start`. */
export function download(session: Session, start: Trail, path: Buffer, localPath: Buffer, options: CopyOptions) {
  checkLocalPath(localPath);
  const name = lastName(path) ?? lastName(start.path);
  return copy<RemoteEntry, LocalEntry>(session, options, [path, name, localPath], (transfer) => ({
    from: remoteSide(transfer.bulk, session.origin, start),
    to: localSide,
    putFile: (job) => downloadFile(transfer, job),
    pour: (source, target, onBytes) => pourFile(transfer, source, target, onBytes),
  }));
}

export function upload(session: Session, start: Trail, localPath: Buffer, path: Buffer, options: CopyOptions) {
  checkLocalPath(localPath);
  return copy<LocalEntry, RemoteEntry>(session, options, [localPath, lastName(localPath), path], (transfer) => ({
    from: localSide,
    to: remoteSide(transfer.names, session.origin, start),
    putFile: (job) => uploadFile(transfer, job),
  }));
}

function checkLocalPath(path: Buffer): void {
  if (path.length === 0) throw invalidArgument('localPath', 'The local path is empty.', 'Use "." for this folder.');
}

async function copy<From extends Entry, To extends Entry>(
  session: Session,
  options: CopyOptions,
  ends: Parameters<TreeCopy<From, To>['run']>,
  directionOf: (transfer: Transfer) => Direction<From, To>,
): Promise<CopyResult> {
  const { nfs } = session;
  const { signal } = options;
  signal?.throwIfAborted();
  const stop = new AbortController();
  const giveUp = new AbortController();
  let timer: Timer | undefined;
  stop.signal.addEventListener('abort', () => {
    timer = nfs.runtime.setTimer(CLEAN_UP_MS, () => giveUp.abort(stop.signal.reason));
  });
  const abort = () => stop.abort(signal?.reason);
  signal?.addEventListener('abort', abort);
  try {
    const direction = directionOf({ session, bulk: nfs.until(stop.signal), names: nfs.until(giveUp.signal) });
    return await new TreeCopy(direction, options, nfs.runtime, stop).run(...ends);
  } finally {
    signal?.removeEventListener('abort', abort);
    timer?.cancel();
  }
}
