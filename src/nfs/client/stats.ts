// Between NFS's attributes and the values that `node:fs` uses for them.
import { checkInteger, invalidArgument } from '../../errors.js';
import {
  type Attributes,
  type FileSystemUsage,
  FileType,
  FORMAT_BITS,
  MODE_MASK,
  type NewAttributes,
  type NfsTime,
} from '../protocol/index.js';
import type { Dirent, FileKind, Path, StatFs, Stats, Time } from './types.js';

const MAX_UINT32 = 0xffff_ffff;
/** NFS counts bytes, and `statfs` blocks. */
const STATFS_BLOCK_BYTES = 512;

class Kind implements FileKind {
  readonly #type: FileType;

  constructor(type: FileType) {
    this.#type = type;
  }

  isFile(): boolean {
    return this.#type === FileType.REG;
  }
  isDirectory(): boolean {
    return this.#type === FileType.DIR;
  }
  isSymbolicLink(): boolean {
    return this.#type === FileType.LNK;
  }
  isBlockDevice(): boolean {
    return this.#type === FileType.BLK;
  }
  isCharacterDevice(): boolean {
    return this.#type === FileType.CHR;
  }
  isFIFO(): boolean {
    return this.#type === FileType.FIFO;
  }
  isSocket(): boolean {
    return this.#type === FileType.SOCK;
  }
}

const milliseconds = ({ seconds, nanoseconds }: NfsTime) => seconds * 1000 + nanoseconds / 1e6;

export function toStats(attributes: Attributes): Stats {
  const { type, nlink, uid, gid, atime, mtime, ctime } = attributes;
  const [atimeMs, mtimeMs, ctimeMs] = [milliseconds(atime), milliseconds(mtime), milliseconds(ctime)];
  return Object.assign(new Kind(type), {
    dev: Number(attributes.fsid),
    ino: Number(attributes.fileid),
    mode: FORMAT_BITS[type] | attributes.mode,
    nlink,
    uid,
    gid,
    size: Number(attributes.size),
    blocks: Math.ceil(Number(attributes.used) / 512),
    atimeMs,
    mtimeMs,
    ctimeMs,
    atime: new Date(Math.round(atimeMs)),
    mtime: new Date(Math.round(mtimeMs)),
    ctime: new Date(Math.round(ctimeMs)),
  });
}

export function toDirent<Name extends Path>(name: Name, attributes: Attributes): Dirent<Name> {
  return Object.assign(new Kind(attributes.type), { name, stats: toStats(attributes) });
}

export function toStatFs(usage: FileSystemUsage): StatFs {
  const blocks = (bytes: bigint) => Number(bytes / BigInt(STATFS_BLOCK_BYTES));
  return {
    bsize: STATFS_BLOCK_BYTES,
    blocks: blocks(usage.totalBytes),
    bfree: blocks(usage.freeBytes),
    bavail: blocks(usage.availableBytes),
    files: Number(usage.totalFiles),
    ffree: Number(usage.freeFiles),
  };
}

function toNfsTime(name: string, time: Time): NfsTime {
  const [value, perSecond] = time instanceof Date ? [time.getTime(), 1000] : [time, 1];
  const seconds = Math.floor(value / perSecond);
  if (typeof value !== 'number' || !(seconds >= 0 && seconds <= MAX_UINT32)) {
    throw invalidArgument(name, `${name} is ${time}.`, 'Give a Date, or seconds, from the year 1970 to 2105.');
  }
  const microseconds = Math.min(999_999, Math.round(((value - seconds * perSecond) / perSecond) * 1e6));
  return { seconds, nanoseconds: microseconds * 1000 };
}

export const checkOffset = (name: string, value: unknown): number =>
  checkInteger(name, value, 0, Number.MAX_SAFE_INTEGER);

/** The type bits that `stat` adds are accepted, and dropped. */
export const checkMode = (mode: number): number => checkInteger('mode', mode, 0, 0o177777) & MODE_MASK;

export const newSize = (length: number): NewAttributes => ({ size: BigInt(checkOffset('length', length)) });

export function newTimes(atime: Time, mtime: Time): NewAttributes {
  return { atime: toNfsTime('atime', atime), mtime: toNfsTime('mtime', mtime) };
}

export function newOwner(uid: number, gid: number): NewAttributes {
  const id = (name: string, value: number) => (value === -1 ? undefined : checkInteger(name, value, 0, MAX_UINT32));
  return { uid: id('uid', uid), gid: id('gid', gid) };
}
