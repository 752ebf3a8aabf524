import type { FileType } from './constants.js';

/** `nfs_fh3`: up to 64 bytes that only the server understands. */
export type Handle = Buffer;

/** `nfstime3`: since 1970, both unsigned 32-bit. */
export interface NfsTime {
  readonly seconds: number;
  readonly nanoseconds: number;
}

/** `wcc_attr`: what a client needs to tell its own change from another's. */
export interface ChangeAttributes {
  readonly size: bigint;
  readonly mtime: NfsTime;
  readonly ctime: NfsTime;
}

/** `fattr3` */
export interface Attributes extends ChangeAttributes {
  readonly type: FileType;
  /** Permission bits only. */
  readonly mode: number;
  readonly nlink: number;
  readonly uid: number;
  readonly gid: number;
  /** Bytes of disk. */
  readonly used: bigint;
  readonly rdevMajor: number;
  readonly rdevMinor: number;
  readonly fsid: bigint;
  readonly fileid: bigint;
  readonly atime: NfsTime;
}

/** `wcc_data`: an object just before and just after a change. */
export interface Change {
  readonly before?: ChangeAttributes;
  readonly after?: Attributes;
}

/** `sattr3`: what is absent stays as it is. `now` is the server's time. */
export interface NewAttributes {
  mode?: number;
  uid?: number;
  gid?: number;
  size?: bigint;
  atime?: NfsTime | 'now';
  mtime?: NfsTime | 'now';
}

/** `diropargs3`. A name is bytes: it need not be UTF-8. */
export interface NameInDirectory {
  readonly directory: Handle;
  readonly name: Buffer;
}

/** FSSTAT's result. */
export interface FileSystemUsage {
  readonly totalBytes: bigint;
  readonly freeBytes: bigint;
  /** Free for this caller. */
  readonly availableBytes: bigint;
  readonly totalFiles: bigint;
  readonly freeFiles: bigint;
  readonly availableFiles: bigint;
}

/** FSINFO's result. */
export interface FileSystemInfo {
  readonly maxRead: number;
  readonly preferredRead: number;
  readonly readMultiple: number;
  readonly maxWrite: number;
  readonly preferredWrite: number;
  readonly writeMultiple: number;
  readonly preferredReaddir: number;
  readonly maxFileSize: bigint;
  readonly timeDelta: NfsTime;
  /** `FileSystemProperty` bits. */
  readonly properties: number;
}

/** One entry of MOUNT's EXPORT list. */
export interface ExportEntry {
  readonly path: Buffer;
  /** Who may mount it, such as `10.0.0.0/8`. Empty means everyone. */
  readonly groups: readonly string[];
}
