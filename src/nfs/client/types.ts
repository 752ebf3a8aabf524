import type { Readable, Writable } from 'node:stream';
import type { VerblineError } from '../../errors.js';
import type { Device, DeviceOptions, Resource, Transport } from '../../verbs/index.js';

/** From the folder that the URL names, with or without a first slash. A Buffer holds a name that is not UTF-8. */
export type Path = string | Buffer;
/** A date, or seconds since 1970. */
export type Time = Date | number;
export type Data = string | ArrayBufferView;
export type DataSource = Data | Iterable<Data> | AsyncIterable<Data>;
/** As in `node:fs`. */
export type OpenFlags = 'r' | 'r+' | 'w' | 'w+' | 'wx' | 'wx+' | 'a' | 'a+' | 'ax' | 'ax+';

export interface Abortable {
  signal?: AbortSignal | undefined;
}

export interface ConnectOptions extends Omit<DeviceOptions, 'transport' | 'peer'>, Abortable {
  /** Default `roce`. */
  transport?: Transport | 'tcp';
  /** An open device to use, in place of one of the client's own. It stays the caller's to close. */
  device?: Device;
  /** MOUNT's TCP port. Default: the one that the portmapper gives, else 20048. */
  mountPort?: number;
  /** Who the server is told is calling. Default: this process's user and groups. */
  credentials?: { uid: number; gid: number; groups?: readonly number[] };
  /** Permission bits that new files and folders do not get. Default 0o022. */
  umask?: number;
  /** Operations fail after this long without an answer, reconnecting included. Default 30 000. */
  timeoutMs?: number;
  /** Operations are held up, and the client is trying again. */
  onRetry?(reason: VerblineError): void;
}

export interface FileKind {
  isFile(): boolean;
  isDirectory(): boolean;
  isSymbolicLink(): boolean;
  isBlockDevice(): boolean;
  isCharacterDevice(): boolean;
  isFIFO(): boolean;
  isSocket(): boolean;
}

export interface Stats extends FileKind {
  readonly dev: number;
  readonly ino: number;
  readonly mode: number;
  readonly nlink: number;
  readonly uid: number;
  readonly gid: number;
  readonly size: number;
  /** Of 512 bytes. */
  readonly blocks: number;
  readonly atimeMs: number;
  readonly mtimeMs: number;
  readonly ctimeMs: number;
  readonly atime: Date;
  readonly mtime: Date;
  readonly ctime: Date;
}

export interface Dirent<Name extends Path = string> extends FileKind {
  readonly name: Name;
  /** As `lstat` gives them. They come with the listing, at no further cost. */
  readonly stats: Stats;
}

export interface StatFs {
  readonly bsize: number;
  readonly blocks: number;
  readonly bfree: number;
  readonly bavail: number;
  readonly files: number;
  readonly ffree: number;
}

export interface WriteFileOptions extends Abortable {
  encoding?: BufferEncoding;
  /** Of a new file. Default 0o666, less the umask. */
  mode?: number;
  flag?: OpenFlags;
}

export interface ReadStreamOptions extends Abortable {
  encoding?: BufferEncoding;
  start?: number;
  /** Inclusive. */
  end?: number;
}

export interface WriteStreamOptions extends Abortable {
  /** Of a new file. Default 0o666, less the umask. */
  mode?: number;
  /** Default `w`. */
  flags?: OpenFlags;
  start?: number;
}

/** Written data is on the server's disk once `sync` or `close` has resolved. */
export interface FileHandle extends Resource {
  /** Fills the buffer unless the file ends first. Without a position it reads at, and moves, the handle's own. */
  read<T extends ArrayBufferView>(
    buffer: T,
    offset?: number,
    length?: number,
    position?: number | null,
  ): Promise<{ bytesRead: number; buffer: T }>;
  read<T extends ArrayBufferView>(
    buffer: T,
    options: { offset?: number; length?: number; position?: number | null },
  ): Promise<{ bytesRead: number; buffer: T }>;
  /** Writes all of it. Without a position it writes at, and moves, the handle's own. */
  write<T extends ArrayBufferView>(
    buffer: T,
    offset?: number,
    length?: number,
    position?: number | null,
  ): Promise<{ bytesWritten: number; buffer: T }>;
  write<T extends ArrayBufferView>(
    buffer: T,
    options: { offset?: number; length?: number; position?: number | null },
  ): Promise<{ bytesWritten: number; buffer: T }>;
  write(
    text: string,
    position?: number | null,
    encoding?: BufferEncoding,
  ): Promise<{ bytesWritten: number; buffer: string }>;
  /** From the handle's position to the end. */
  readFile(options?: Abortable & { encoding?: null }): Promise<Buffer>;
  readFile(options: BufferEncoding | (Abortable & { encoding: BufferEncoding })): Promise<string>;
  /** At the handle's position. */
  writeFile(data: DataSource, options?: BufferEncoding | (Abortable & { encoding?: BufferEncoding })): Promise<void>;
  stat(): Promise<Stats>;
  truncate(length?: number): Promise<void>;
  chmod(mode: number): Promise<void>;
  chown(uid: number, gid: number): Promise<void>;
  utimes(atime: Time, mtime: Time): Promise<void>;
  sync(): Promise<void>;
}

export interface CopyProgress {
  /** Copied so far. */
  readonly bytes: number;
  /** Files and symbolic links that are complete. */
  readonly files: number;
  /** In the files found so far. It grows while a tree is walked. */
  readonly totalBytes: number;
}

export interface CopyOptions extends Abortable {
  /** Copies a folder with all that is in it, and a symbolic link as a link. */
  recursive?: boolean | undefined;
  onProgress?(progress: CopyProgress): void;
}

export interface CopyResult {
  readonly bytes: number;
  /** Files and symbolic links. */
  readonly files: number;
  /** The devices, sockets and pipes in a tree, which are not copied. */
  readonly skipped: readonly string[];
}

/**
 * A folder on an NFS server, with the methods of `node:fs/promises` and their error codes. Nothing is cached.
 * It keeps the process alive until it is closed; closing it first closes its open files.
 */
export interface NfsClient extends Resource {
  /** The server's path of the export that was mounted. */
  readonly exportPath: string;

  readFile(path: Path, options?: Abortable & { encoding?: null }): Promise<Buffer>;
  readFile(path: Path, options: BufferEncoding | (Abortable & { encoding: BufferEncoding })): Promise<string>;
  /** Resolves when the data is on the server's disk. */
  writeFile(path: Path, data: DataSource, options?: BufferEncoding | WriteFileOptions): Promise<void>;
  /** NFS has no atomic append: two clients that append at once may overwrite each other. */
  appendFile(path: Path, data: DataSource, options?: BufferEncoding | WriteFileOptions): Promise<void>;
  /** The signal stays with the handle, and aborts all that it does. */
  open(path: Path, flags?: OpenFlags, mode?: number, options?: Abortable): Promise<FileHandle>;
  createReadStream(path: Path, options?: BufferEncoding | ReadStreamOptions): Readable;
  /** It finishes when the data is on the server's disk. */
  createWriteStream(path: Path, options?: WriteStreamOptions): Writable;

  stat(path: Path, options?: Abortable): Promise<Stats>;
  lstat(path: Path, options?: Abortable): Promise<Stats>;
  statfs(path: Path, options?: Abortable): Promise<StatFs>;
  /** `mode` has bits of `fs.constants`: `R_OK`, `W_OK` and `X_OK`. */
  access(path: Path, mode?: number, options?: Abortable): Promise<void>;
  /** Sorted by name. */
  readdir(path: Path, options?: Abortable & { encoding?: BufferEncoding; withFileTypes?: false }): Promise<string[]>;
  readdir(path: Path, options: Abortable & { encoding: 'buffer'; withFileTypes?: false }): Promise<Buffer[]>;
  readdir(path: Path, options: Abortable & { encoding?: BufferEncoding; withFileTypes: true }): Promise<Dirent[]>;
  readdir(path: Path, options: Abortable & { encoding: 'buffer'; withFileTypes: true }): Promise<Dirent<Buffer>[]>;
  readlink(path: Path, options?: Abortable & { encoding?: BufferEncoding }): Promise<string>;
  readlink(path: Path, options: Abortable & { encoding: 'buffer' }): Promise<Buffer>;

  mkdir(path: Path, options?: Abortable & { recursive?: boolean; mode?: number }): Promise<void>;
  rmdir(path: Path, options?: Abortable): Promise<void>;
  unlink(path: Path, options?: Abortable): Promise<void>;
  rm(path: Path, options?: Abortable & { recursive?: boolean; force?: boolean }): Promise<void>;
  rename(oldPath: Path, newPath: Path, options?: Abortable): Promise<void>;
  symlink(target: Path, path: Path, options?: Abortable): Promise<void>;
  link(existingPath: Path, newPath: Path, options?: Abortable): Promise<void>;
  chmod(path: Path, mode: number, options?: Abortable): Promise<void>;
  /** An id of -1 stays as it is. */
  chown(path: Path, uid: number, gid: number, options?: Abortable): Promise<void>;
  utimes(path: Path, atime: Time, mtime: Time, options?: Abortable): Promise<void>;
  truncate(path: Path, length?: number, options?: Abortable): Promise<void>;

  /**
   * Copies to this machine as `cp` does: into `localPath` if that is a folder. It keeps modes, times and links, and a
   * file gets its name only when it is complete. This is the fastest way to move a file.
   */
  download(path: Path, localPath: Path, options?: CopyOptions): Promise<CopyResult>;
  /** As `download`, the other way. It resolves when the data is on the server's disk. */
  upload(localPath: Path, path: Path, options?: CopyOptions): Promise<CopyResult>;
}
